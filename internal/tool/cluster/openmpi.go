package cluster

import (
	"regexp"
	"strings"
)

var (
	// An entry of Open MPI 4's list of nodes. node[3:7-9,12] stands for node007 to node009, and node012.
	orteEntry  = regexp.MustCompile(`([^,\[]*)\[(\d):([\d,-]+)\]`)
	orteNumber = regexp.MustCompile(`\d+`)
)

// firstRemoteNode is where rank 0 runs if mpirun's own host has no task, as on a login host. The list begins with
// mpirun's host, and goes on in the order of the ranks: login,node[1:4,2]@0(3).
func firstRemoteNode(list string) []string {
	list, _, _ = strings.Cut(list, "@")
	nodes, _ := expandHosts(orteEntry.ReplaceAllStringFunc(list, func(entry string) string { // an odd list gives no guess
		parts := orteEntry.FindStringSubmatch(entry)
		width := int(parts[2][0] - '0')
		return parts[1] + "[" + orteNumber.ReplaceAllStringFunc(parts[3], func(number string) string {
			return strings.Repeat("0", max(width-len(number), 0)) + number
		}) + "]"
	}))
	if len(nodes) < 2 {
		return nil
	}
	return nodes[1:2]
}
