package top

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"weft/internal/config"
	"weft/internal/log"
	"weft/internal/monitor"
)

// maxReport bounds one saved report, so that a wrong file cannot fill the memory.
const maxReport = 256 << 20

// Saved collects reports from many hosts, and keeps each process's latest snapshot.
type Saved map[source]monitor.Snapshot

// Read takes in one or more reports as weft top --json prints them.
func (s Saved) Read(from io.Reader) error {
	bounded := &io.LimitedReader{R: config.Decode(from)}
	decoder := json.NewDecoder(bounded)
	for count := 0; ; count++ {
		var report Report
		bounded.N = maxReport
		switch err := decoder.Decode(&report); {
		case bounded.N == 0:
			return fmt.Errorf("report %d is over %d MiB", count+1, maxReport>>20)
		case errors.Is(err, io.EOF) && count > 0:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("it is empty")
		case errors.Is(err, io.ErrUnexpectedEOF):
			return fmt.Errorf("report %d is cut short", count+1)
		case err != nil:
			return fmt.Errorf("not the output of 'weft top --once --json': %s", log.Excerpt(err.Error(), 200))
		case report.Snapshots == nil:
			return errors.New("not the output of 'weft top --once --json': it has no list of snapshots")
		}
		if err := s.add(report.Snapshots); err != nil {
			return err
		}
	}
}

func (s Saved) add(snapshots []monitor.Snapshot) error {
	for _, snapshot := range snapshots {
		if err := snapshot.Clean(); err != nil {
			return err
		}
		if from := sourceOf(&snapshot); !snapshot.Time.Before(s[from].Time) {
			s[from] = snapshot
		}
	}
	return nil
}

// Snapshots lists what was read, by rank.
func (s Saved) Snapshots() []monitor.Snapshot {
	return slices.SortedFunc(maps.Values(s), func(a, b monitor.Snapshot) int { return a.Process.Compare(b.Process) })
}
