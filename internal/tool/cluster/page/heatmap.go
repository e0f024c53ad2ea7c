package page

import (
	"cmp"
	"fmt"
	"slices"

	"weft/internal/tool/cluster"
	"weft/internal/tool/cluster/judge"
)

const (
	// mostLabelled is the most hosts whose names and rates fit on a map. A larger one has only shades and letters.
	mostLabelled = 128
	// Hosts to a block of the map.
	labelledBlock, denseBlock = 16, 32
)

// grid is a table of cells, with a row for each host.
type grid struct {
	Columns []string
	Rows    []row
}

// Last is the host in the last row.
func (g grid) Last() cluster.Host { return g.Rows[len(g.Rows)-1].Host }

type row struct {
	cluster.Host
	Cells []cell
}

// Missing says why a host has no results, if it has none.
func (r row) Missing() string {
	return map[cluster.State]string{cluster.Absent: "never arrived", cluster.Lost: "died or hung"}[r.State]
}

// cell is a NIC, or the worst trial between two hosts. The zero cell is neither.
type cell struct {
	sign
	Shade, Rate, Detail string
}

// nicMap has a cell for each NIC.
type nicMap struct {
	Blocks []grid
	Dense  bool
	// Suspects repeats, with names and rates, the rows of a dense map that need a look.
	Suspects []grid
}

func mapNICs(report cluster.Report, u unit) nicMap {
	var rails []string
	for _, rail := range report.Rails {
		rails = append(rails, rail.Name)
	}
	inBlocks := func(rows []row, size int) (blocks []grid) {
		for block := range slices.Chunk(rows, size) {
			blocks = append(blocks, grid{rails, block})
		}
		return blocks
	}

	var rows, suspects []row
	for _, host := range report.Hosts {
		r, suspect := row{host, make([]cell, len(rails))}, host.Worst != "" || host.State != cluster.Finished
		for _, nic := range host.NICs {
			r.Cells[nic.Rail] = nicCell(host.Name, nic, report.Rails[nic.Rail], u)
			suspect = suspect || nic.Outcome.IsFault()
		}
		if rows = append(rows, r); suspect {
			suspects = append(suspects, r)
		}
	}
	if len(rows) <= mostLabelled {
		return nicMap{Blocks: inBlocks(rows, labelledBlock)}
	}
	m := nicMap{Blocks: inBlocks(rows, denseBlock), Dense: true}
	if len(suspects) <= mostLabelled {
		m.Suspects = inBlocks(suspects, labelledBlock)
	}
	return m
}

func nicCell(host string, nic cluster.NIC, rail cluster.Rail, u unit) cell {
	slower := min(nic.SendGbps, nic.ReceiveGbps)
	c := cell{sign: signOf(nic.Outcome), Shade: shadeOf(slower, rail.TypicalGbps), Rate: u.Rate(slower)}
	c.Detail = fmt.Sprintf("%s %s: %s. Sends %s %s, receives %s", host, nic.Name, c.Meaning, u.Rate(nic.SendGbps), u.Name, u.Rate(nic.ReceiveGbps))
	if nic.MTU > 0 {
		c.Detail += fmt.Sprint(". MTU ", nic.MTU)
	}
	return c
}

// mapPairs has a cell for each pair of hosts, which shows a fault between switches. It is empty unless most pairs were tried.
func mapPairs(report cluster.Report, u unit) (pairs grid) {
	count := len(report.Hosts)
	if count <= 2 || count > mostLabelled {
		return grid{}
	}
	place, typical := map[string]int{}, map[cluster.End]float64{}
	for i, host := range report.Hosts {
		place[host.Name] = i
		pairs.Columns, pairs.Rows = append(pairs.Columns, host.Name), append(pairs.Rows, row{host, make([]cell, count)})
		for _, nic := range host.NICs {
			typical[cluster.End{Host: host.Name, NIC: nic.Name}] = report.Rails[nic.Rail].TypicalGbps
		}
	}

	shares := map[*cell]float64{}
	enter := func(from, to cluster.End, outcome judge.Outcome, gbps float64) {
		c, share := &pairs.Rows[place[from.Host]].Cells[place[to.Host]], gbps/cmp.Or(typical[from], 1)
		if known, found := shares[c]; !found || cmp.Or(compareOutcomes(outcome, c.Outcome), cmp.Compare(share, known)) < 0 {
			*c, shares[c] = cell{sign: signOf(outcome), Shade: shadeOf(gbps, typical[from])}, share
			c.Detail = fmt.Sprintf("%v to %v: %s. %s %s", from, to, c.Meaning, u.Rate(gbps), u.Name)
		}
	}
	for _, link := range report.Links {
		enter(link.A, link.B, link.Outcome, link.AToB.Gbps)
		enter(link.B, link.A, link.Outcome, link.BToA.Gbps)
	}
	if len(shares) <= count*(count-1)/2 {
		return grid{}
	}
	return pairs
}
