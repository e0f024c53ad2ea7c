package matrix

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"weft/internal/log"
	"weft/internal/tool/cluster/judge"
)

// Text lays out the matrix, with this host's rails as rows, and then the findings.
func (r Report) Text(colour bool) string {
	var out strings.Builder
	fmt.Fprintf(&out, "Rails of %s (rows) to rails of %s (columns): one-way latency, bandwidth\n\n",
		log.Printable(r.Here.Host), log.Printable(r.There.Host))
	table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	for _, heading := range []func(Rail) string{name, address, mtu} {
		cells := []string{"", "", ""}
		for _, rail := range r.There.Rails {
			cells = append(cells, heading(rail))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	for i, rail := range r.Here.Rails {
		cells := []string{name(rail), address(rail), mtu(rail)}
		for _, result := range r.Results[i] {
			cells = append(cells, cell(result))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // a builder takes everything
	return out.String() + r.Findings.Text(colour)
}

func name(rail Rail) string    { return fmt.Sprintf("%.40s", log.Printable(rail.Name)) }
func address(rail Rail) string { return fmt.Sprintf("%.60s", log.Printable(rail.Address)) }

func mtu(rail Rail) string {
	if rail.MTU <= 0 {
		return "MTU unknown"
	}
	return fmt.Sprintf("MTU %d", rail.MTU)
}

func cell(result Result) string {
	figures := fmt.Sprintf("%.1f us, %.3g GB/s", result.Latency, result.Bandwidth)
	switch result.Outcome {
	case judge.Detour:
		return "DETOUR"
	case judge.Untried:
		return "NOT TRIED"
	case judge.Corrupt:
		return "WRONG DATA"
	case judge.Dead:
		return "UNREACHABLE"
	case judge.LargeFail:
		return fmt.Sprintf("%.1f us, LARGE FAIL", result.Latency)
	case judge.Lossy:
		return figures + ", LOSS"
	case judge.Slow:
		return figures + ", SLOW"
	}
	return figures
}
