package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"weft/internal/config"
	"weft/internal/monitor"
	"weft/internal/tool/top"
)

const shortestTopInterval = 100 * time.Millisecond

type topOptions struct {
	once, asJSON      bool
	interval, minWait time.Duration
}

func newTopCommand() *cobra.Command {
	var o topOptions
	cmd := &cobra.Command{
		Use:   "top [FILE...]",
		Short: "Show the traffic of running jobs, and who waits for whom",
		Long: `Show rates per rail and peer, rail health, failovers and the oldest outstanding
requests of the processes here that use weft: your own, or as root everybody's.
On a terminal the view is live, and q ends it. A pipe gets one frame after another.

Given files of 'weft top --once --json' from many hosts, it follows the waits and
names the rank that the others wait for. The file - is standard input.`,
		Example: `  weft top
  weft top --once
  for h in node01 node02; do ssh $h weft top --once --json > $h.json & done; wait
  weft top node*.json`,
		RunE: func(cmd *cobra.Command, files []string) error {
			switch {
			case o.interval < shortestTopInterval:
				return fmt.Errorf("--interval %v is too short; the least is %v", o.interval, shortestTopInterval)
			case o.minWait < 0:
				return fmt.Errorf("--min-wait %v is negative", o.minWait)
			case len(files) > 0:
				return o.showSaved(cmd.OutOrStdout(), cmd.InOrStdin(), files)
			}
			return o.showRunning(cmd.Context(), cmd.OutOrStdout())
		},
	}
	cmd.Flags().BoolVar(&o.once, "once", false, "print one frame, with the rates over one interval")
	cmd.Flags().BoolVar(&o.asJSON, "json", false, "print JSON, one line for each frame")
	cmd.Flags().DurationVar(&o.interval, "interval", time.Second, "time between frames")
	cmd.Flags().DurationVar(&o.minWait, "min-wait", time.Second, "follow only the waits that have lasted this long")
	return cmd
}

func (o topOptions) print(out io.Writer, report top.Report) error {
	if o.asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(report)
	}
	_, err := io.WriteString(out, report.Text())
	return err
}

func (o topOptions) showSaved(out io.Writer, stdin io.Reader, files []string) error {
	saved := top.Saved{}
	for _, name := range files {
		if err := readSavedTop(saved, stdin, name); err != nil {
			return fmt.Errorf("read %s: %w", config.Quote(name), err)
		}
	}
	return o.print(out, top.NewReport(saved.Snapshots(), o.minWait))
}

func readSavedTop(saved top.Saved, stdin io.Reader, name string) error {
	if name == "-" {
		return saved.Read(stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return saved.Read(file)
}

func (o topOptions) showRunning(ctx context.Context, out io.Writer) error {
	earlier, err := monitor.Gather()
	if err != nil {
		return err
	}
	next := func() (top.Report, error) {
		later, err := monitor.Gather()
		top.SetRates(earlier, later)
		earlier = later
		return top.NewReport(later, o.minWait), err
	}
	if terminal, is := top.TerminalOf(out); is && !o.once && !o.asJSON {
		return terminal.Show(ctx, top.NewReport(earlier, o.minWait), o.interval, next)
	}
	for {
		time.Sleep(o.interval)
		report, err := next()
		if err == nil {
			err = o.print(out, report)
		}
		if err != nil || o.once {
			return err
		}
		if !o.asJSON {
			fmt.Fprintln(out)
		}
	}
}
