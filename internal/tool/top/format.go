package top

import (
	"fmt"
	"strings"
	"time"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// age is one word, for a column that scripts may split at spaces.
func age(seconds float64) string {
	span := monitor.Duration(seconds)
	if span < 10*time.Second {
		return fmt.Sprintf("%.1fs", seconds)
	}
	return span.Round(time.Second).String()
}

// size counts in powers of 1000, as link speeds do.
func size(bytes float64) string {
	if bytes < 999.5 {
		return fmt.Sprintf("%.0f B", bytes)
	}
	units := "kMGTPE"
	for bytes /= 1000; bytes >= 999.5 && len(units) > 1; units = units[1:] {
		bytes /= 1000
	}
	return fmt.Sprintf("%.3g %cB", bytes, units[0])
}

// brief names a process in a table; the table of processes says the rest.
func brief(p wire.Process) string {
	if p.Rank == "" {
		return p.String()
	}
	return p.Host + " rank " + p.Rank
}

func chain(processes []wire.Process) string {
	const ends = 3
	var names []string
	for i, p := range processes {
		switch hidden := len(processes) - 2*ends; {
		case hidden < 2 || i < ends || i >= ends+hidden:
			names = append(names, brief(p))
		case i == ends:
			names = append(names, fmt.Sprintf("(%d more)", hidden))
		}
	}
	return strings.Join(names, " -> ")
}

func request(w monitor.Wait) string {
	what := fmt.Sprintf("%s, comm %d tag %d seq %d", size(float64(w.Bytes)), w.Comm, w.Tag, w.Seq)
	switch w.Need {
	case monitor.PeersSend:
		return "to send; " + what
	case monitor.PeersReceive:
		return "to receive; " + what
	case monitor.Delivery:
		return "to acknowledge; " + what
	case monitor.Route:
		return fmt.Sprintf("to be reached; comm %d", w.Comm)
	}
	return string(w.Need) + "; " + what
}

// wrap breaks text at spaces, and indents all lines but the first.
func wrap(text string, width int) (lines []string) {
	const indent = "  "
	for width > len(indent) && len(text) > width {
		cut := strings.LastIndexByte(text[:width+1], ' ')
		if cut <= len(indent) {
			break
		}
		lines, text = append(lines, text[:cut]), indent+text[cut+1:]
	}
	return append(lines, text)
}
