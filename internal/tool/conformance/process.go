package conformance

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"weft/internal/tool/child"
)

// outcome is a rank's message to the suite. A failure while exiting follows an outcome that says Passed.
type outcome struct {
	Passed  bool
	Killed  bool // by itself, as the case demands
	Failure string
}

// unusable starts the failure of a rank that could not load the plugin.
const unusable = "unusable plugin: "

type assignment struct {
	Case    string
	Rank    int
	Options Options
}

// process is a rank as the suite sees it.
type process struct {
	*child.Process
	rank     int
	output   transcript
	failure  string // empty if the rank passed
	cutShort bool   // the suite ended it
}

func startProcess(ctx context.Context, job assignment, peer *os.File) (p *process, err error) {
	p = &process{rank: job.Rank}
	env := slices.Concat(os.Environ(), job.Options.Env, []string{"NCCL_WEFT_STDERR=0"}) // the rank shows the warnings itself
	spec := child.Spec{Role: RankRole, Wrapper: job.Options.Wrappers[job.Rank], Env: env, Output: &p.output, ExtraFile: peer}
	if p.Process, err = child.Start(ctx, spec); err != nil {
		return nil, err
	}
	_ = child.Send(p.Link, job) // wait reports a rank that has died already
	return p, nil
}

// wait reaps the process and sets its failure.
func (p *process) wait(ctx context.Context) {
	defer p.Close()
	ending := p.Wait()
	var last outcome
	for {
		next, err := child.Receive[outcome](context.WithoutCancel(ctx), p.Link, time.Second)
		if err != nil {
			break
		}
		last = next
	}
	switch {
	case last.Killed, last.Passed && p.State().Success():
	case last.Failure != "":
		p.failure = last.Failure
	case ctx.Err() != nil && p.State().Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL:
		p.failure, p.cutShort = context.Cause(ctx).Error(), true
	case last.Passed:
		p.failure = fmt.Sprintf("crash while exiting: %v", ending)
	default:
		p.failure = fmt.Sprintf("crash: %v", p.State())
	}
}

// transcript keeps the start of a rank's output, where the cause of a crash is, however much follows.
type transcript struct {
	kept    []byte
	dropped int
}

func (t *transcript) Write(data []byte) (int, error) {
	const room = 8 << 10
	fits := min(len(data), room-len(t.kept))
	t.kept = append(t.kept, data[:fits]...)
	t.dropped += len(data) - fits
	return len(data), nil
}

func (t *transcript) labelled(label string) string {
	var text strings.Builder
	for line := range strings.Lines(string(t.kept)) {
		text.WriteString(label + strings.TrimSuffix(line, "\n") + "\n")
	}
	if t.dropped > 0 {
		fmt.Fprintf(&text, "%s(%d more bytes)\n", label, t.dropped)
	}
	return text.String()
}
