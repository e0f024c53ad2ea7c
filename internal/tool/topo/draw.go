package topo

import (
	"fmt"
	"strings"

	"weft/internal/host/topo"
)

// Draw shows a node and all below it, a line each.
func Draw(n *topo.Node) string {
	var out strings.Builder
	drawNode(&out, n, "", "")
	return out.String()
}

func drawNode(out *strings.Builder, n *topo.Node, first, rest string) {
	out.WriteString(first + topo.Printable(caption(n)) + "\n")
	for i, child := range n.Children {
		if i == len(n.Children)-1 {
			drawNode(out, child, rest+"`- ", rest+"   ")
		} else {
			drawNode(out, child, rest+"|- ", rest+"|  ")
		}
	}
}

func caption(n *topo.Node) string {
	switch {
	case n.Kind == topo.CPU && n.NUMA == topo.NoNUMA:
		return "CPU, NUMA node unknown"
	case n.Kind == topo.CPU:
		return fmt.Sprintf("CPU, NUMA node %d", n.NUMA)
	}
	words := []string{map[topo.Kind]string{topo.Switch: "switch", topo.GPU: "GPU", topo.NIC: "NIC"}[n.Kind], string(n.ID)}
	return fmt.Sprintf("%s (%s)", strings.Join(append(words, n.Names...), " "), n.Link)
}
