package bench

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"text/tabwriter"
)

// Table shows the medians of each plugin beside the baseline's.
func (r Report) Table() string {
	var out strings.Builder
	for _, result := range r.Plugins {
		title := result.Name + " on " + result.Device
		if result.Backend != "" {
			title += ", back end " + result.Backend
		}
		fmt.Fprintf(&out, "%s (%s)\n\n", title, result.Library)
		if result.Detour != "" {
			fmt.Fprintf(&out, "DETOUR: these are not the figures of %s. %s\n\n", result.Device, result.Detour)
		}
		columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', tabwriter.AlignRight)
		fmt.Fprintln(columns, "size\t  latency us\tsocket\tratio\t  stream GB/s\tsocket\tratio\t  CPU s/GB\tsocket\t")
		for i, ours := range result.Sizes {
			theirs := r.Baseline.Sizes[i]
			fmt.Fprintf(columns, "%s\t%s\t%s\t%.2f\t%s\t%s\t%.2f\t%s\t%s\t\n", sizeName(ours.Bytes),
				ours.Latency.short(), theirs.Latency.short(), ours.LatencyRatio,
				ours.Bandwidth.short(), theirs.Bandwidth.short(), ours.BandwidthRatio,
				ours.CPU.short(), theirs.CPU.short())
		}
		_ = columns.Flush() // a strings.Builder takes everything
		fmt.Fprintf(&out, "\nConnected but idle: %.2f%% of a core (socket: %.2f%%)\n\n", result.IdleCPUPercent, r.Baseline.IdleCPUPercent)
	}
	fmt.Fprintf(&out, "Data verified. Peer %s, %d cores here, median of %d interleaved round(s).\n", r.Peer, r.Cores, r.Rounds)
	fmt.Fprintf(&out, "Latency is half a round trip. Streams keep %d messages in flight; CPU is that of both ranks.\n", r.InFlight)
	return out.String()
}

// short gives the median to three significant digits, or as many as its whole part has.
func (f Figure) short() string {
	decimals := min(max(2-math.Floor(math.Log10(f.Median)), 0), 6)
	return strconv.FormatFloat(f.Median, 'f', int(decimals), 64)
}
