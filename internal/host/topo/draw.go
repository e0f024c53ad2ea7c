package topo

import (
	"fmt"
	"strings"
)

// Drawing shows a node and all below it, a line each.
func (n *Node) Drawing() string {
	var out strings.Builder
	n.draw(&out, "", "")
	return out.String()
}

func (n *Node) draw(out *strings.Builder, first, rest string) {
	out.WriteString(first + Printable(n.caption()) + "\n")
	for i, child := range n.Children {
		if i == len(n.Children)-1 {
			child.draw(out, rest+"`- ", rest+"   ")
		} else {
			child.draw(out, rest+"|- ", rest+"|  ")
		}
	}
}

func (n *Node) caption() string {
	switch {
	case n.Kind == CPU && n.NUMA == NoNUMA:
		return "CPU, NUMA node unknown"
	case n.Kind == CPU:
		return fmt.Sprintf("CPU, NUMA node %d", n.NUMA)
	}
	words := []string{map[Kind]string{Switch: "switch", GPU: "GPU", NIC: "NIC"}[n.Kind], string(n.ID)}
	return fmt.Sprintf("%s (%s)", strings.Join(append(words, n.Names...), " "), n.Link)
}
