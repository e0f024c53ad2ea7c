package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/log"
	"weft/internal/monitor"
	"weft/internal/survey"
	"weft/internal/tool/top"
	"weft/internal/tool/top/story"
)

const (
	shortestTopInterval = 100 * time.Millisecond
	// jobInterval is longer, as every rank of the job answers for each frame.
	jobInterval = 5 * time.Second
	// mostInFull is how many processes a printed report may have before it is cut to a screen.
	mostInFull = 32
)

// pipeScreen is the size of a screen that cannot be asked.
var pipeScreen = top.Size{Width: 160, Height: 40}

// errStuck is the exit status of a report that has found a wait. All failures have topFailed.
var errStuck = exitError{status: 1}

const topFailed = 2

type topOptions struct {
	once, asJSON, job, all, list bool
	id                           string
	interval, minWait            time.Duration
}

func newTopCommand() *cobra.Command {
	var o topOptions
	cmd := &cobra.Command{
		Use:   "top [FILE... | DIR...]",
		Short: "Show who a job waits for and its traffic, or tell what happened to it",
		Long: `Show who waits for whom, the last calls, and the traffic and health of each rail.
It sees the processes here that use weft: your own, or as root everybody's.
With --job it also asks them for the rest of their jobs.
On a terminal the view is live, and q ends it. A pipe gets one frame after another.

Given files of 'weft top --once --json' from many hosts, it shows them as one.
The file - is standard input. Given the folder of an event log, it tells the
story of the latest job there, from the first cause.

The exit status is 1 if the job is stuck, and 2 after an error. 'weft top --once
--json' only collects one host's part, and exits with 0 whatever that shows.`,
		Example: `  weft top
  weft top --job --once
  srun --jobid=4121 --overlap -N 64 --ntasks-per-node=1 weft top --once --json | weft top -
  weft top /var/log/weft`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			err := o.run(cmd, paths)
			if err == nil || errors.Is(err, errStuck) {
				return err
			}
			return exitError{topFailed, err}
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{topFailed, cmd.Root().FlagErrorFunc()(cmd, err)}
	})
	cmd.Flags().BoolVar(&o.once, "once", false, "print one frame, with the rates over one interval")
	cmd.Flags().BoolVar(&o.asJSON, "json", false, "print JSON, one line for each frame")
	cmd.Flags().BoolVar(&o.job, "job", false, "show the other hosts of the jobs here too, where weft carries their traffic")
	cmd.Flags().BoolVar(&o.all, "all", false, "print every row, however large the job")
	cmd.Flags().BoolVar(&o.list, "list", false, "list the jobs in an event log")
	cmd.Flags().StringVar(&o.id, "id", "", "show only the job with this `ID`")
	cmd.Flags().DurationVar(&o.interval, "interval", time.Second, "time between frames")
	cmd.Flags().DurationVar(&o.minWait, "min-wait", time.Second, "follow only the waits that have lasted this long")
	return cmd
}

func (o topOptions) run(cmd *cobra.Command, paths []string) error {
	logs := story.Logs(paths)
	switch {
	case o.interval < shortestTopInterval:
		return fmt.Errorf("--interval %v is too short; the least is %v", o.interval, shortestTopInterval)
	case o.minWait < 0:
		return fmt.Errorf("--min-wait %v is negative", o.minWait)
	case o.job && len(paths) > 0:
		return errors.New("--job asks a running job, and takes no file or id; --id picks one job")
	case len(logs) > 0 && len(logs) < len(paths):
		return fmt.Errorf("%s is an event log; give it without saved reports", config.Quote(logs[0]))
	case len(logs) > 0:
		return o.tellStory(cmd, logs)
	case o.list:
		return errors.New("--list needs the folder of an event log")
	case len(paths) > 0:
		return o.showSaved(cmd, paths)
	}
	if o.job && !o.once && !cmd.Flags().Changed("interval") {
		o.interval = jobInterval
	}
	return o.showRunning(cmd.Context(), cmd.OutOrStdout())
}

// screen is the room for an output that is printed once.
func (o topOptions) screen(out io.Writer) top.Size {
	if o.all {
		return top.Size{}
	}
	if terminal, is := top.TerminalOf(out); is {
		return terminal.Size()
	}
	return pipeScreen
}

func (o topOptions) print(out io.Writer, report top.Report) error {
	var size top.Size
	switch {
	case o.asJSON && top.SharesOutput(out, os.LookupEnv):
		return report.WritePieces(out)
	case o.asJSON:
		return top.WriteJSON(out, report)
	case len(report.Snapshots) > mostInFull:
		size = o.screen(out)
	}
	_, err := io.WriteString(out, top.AsText(report.Screen(size)))
	return err
}

func printNotes(cmd *cobra.Command, notes *top.Notes) {
	for _, line := range notes.Lines() {
		fmt.Fprintln(cmd.ErrOrStderr(), "weft: note:", line)
	}
}

// outcome gives the exit status once a report is printed.
func outcome(printing error, stuck bool) error {
	if printing == nil && stuck {
		return errStuck
	}
	return printing
}

func (o topOptions) showSaved(cmd *cobra.Command, files []string) (err error) {
	var saved top.Saved
	for _, name := range files {
		readSavedTop(&saved, cmd.InOrStdin(), name)
	}
	if printNotes(cmd, &saved.Notes); saved.Reports == 0 {
		return errors.New("the input has no report of 'weft top --once --json'")
	}
	snapshots := saved.Snapshots()
	if o.id != "" {
		if snapshots, err = top.Only(snapshots, o.id); err != nil {
			return err
		}
	}
	report := top.NewReport(snapshots, o.minWait)
	return outcome(o.print(cmd.OutOrStdout(), report), len(report.Blockers) > 0)
}

func readSavedTop(saved *top.Saved, stdin io.Reader, name string) {
	if name == "-" {
		saved.Read("standard input", stdin)
		return
	}
	if info, err := os.Stat(name); err == nil && info.Mode()&fs.ModeDevice != 0 && name != os.DevNull {
		saved.Add(name, "skipped: it is a device")
		return
	}
	file, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0) // a pipe without a writer then reads as empty
	if failure, failed := errors.AsType[*fs.PathError](err); failed {
		saved.Add(name, "skipped: %v", failure.Err)
		return
	}
	defer file.Close()
	saved.Read(name, file)
}

func (o topOptions) gather() (snapshots []monitor.Snapshot, problems []error, err error) {
	if o.job {
		return survey.GatherJobs()
	}
	snapshots, err = monitor.Gather()
	return snapshots, nil, err
}

func (o topOptions) showRunning(ctx context.Context, out io.Writer) error {
	// A launcher that collects the hosts' reports may end all its tasks when one fails.
	collects := o.once && o.asJSON && !o.job
	var earlier []monitor.Snapshot
	next := func() (top.Report, error) {
		later, problems, err := o.gather()
		if err == nil && o.id != "" {
			if later, err = top.Only(later, o.id); err != nil && collects {
				problems, err = append(problems, err), nil
			}
		}
		top.SetRates(earlier, later)
		earlier = later
		report := top.NewReport(later, o.minWait)
		for _, problem := range problems {
			report.Notes = append(report.Notes, log.Excerpt(problem.Error(), monitor.MaxNotice))
		}
		return report, err
	}
	report, err := next()
	if err != nil {
		return err
	}
	if terminal, is := top.TerminalOf(out); is && !o.once && !o.asJSON {
		return terminal.Show(ctx, report, o.interval, next)
	}
	for {
		time.Sleep(o.interval)
		if report, err = next(); err == nil {
			err = o.print(out, report)
		}
		if err != nil || o.once {
			return outcome(err, len(report.Blockers) > 0 && !collects)
		}
		if !o.asJSON {
			fmt.Fprintln(out)
		}
	}
}
