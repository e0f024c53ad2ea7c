package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// A rank finds its assignment in this variable, and these descriptors open.
const (
	assignmentVariable = "WEFT_CHECK_RANK"
	peerDescriptor     = 3
	verdictDescriptor  = 4
)

// A rank's verdict is one of these, or else the text of its failure.
const (
	verdictPassed = "passed"
	verdictKilled = "killed on purpose"
)

// unusable starts the failure of a rank that could not load the plugin.
const unusable = "unusable plugin: "

type assignment struct {
	Case    string
	Rank    int
	Options Options
}

// process is a rank as the suite sees it.
type process struct {
	rank     int
	command  *exec.Cmd
	verdict  *os.File
	output   transcript
	failure  string // empty if the rank passed
	cutShort bool   // the suite ended it
}

func startProcess(ctx context.Context, job assignment, peer *os.File) (*process, error) {
	executable, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(job)
	if err != nil {
		return nil, err
	}
	verdict, verdictWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer verdictWriter.Close()

	p := &process{rank: job.Rank, command: exec.CommandContext(ctx, executable), verdict: verdict}
	// The rank shows the warnings itself.
	p.command.Env = append(append(os.Environ(), job.Options.Env...), "NCCL_WEFT_STDERR=0", assignmentVariable+"="+string(encoded))
	p.command.ExtraFiles = []*os.File{peer, verdictWriter}
	p.command.Stdout, p.command.Stderr = &p.output, &p.output
	p.command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p.command.WaitDelay = time.Second // a child of the plugin may hold the output open
	if err := p.command.Start(); err != nil {
		return nil, errors.Join(err, verdict.Close())
	}
	return p, nil
}

// wait reaps the process and sets its failure.
func (p *process) wait(ctx context.Context) {
	defer p.verdict.Close()
	ending := p.command.Wait()
	_ = p.verdict.SetReadDeadline(time.Now().Add(time.Second))
	text, _ := io.ReadAll(p.verdict)
	verdict := string(text)
	switch {
	case verdict == verdictKilled, verdict == verdictPassed && p.command.ProcessState.Success():
	case verdict != "" && verdict != verdictPassed:
		p.failure = strings.TrimPrefix(verdict, verdictPassed)
	case ctx.Err() != nil:
		p.failure, p.cutShort = context.Cause(ctx).Error(), true
	case verdict == verdictPassed:
		p.failure = fmt.Sprintf("crash while exiting: %v", ending)
	default:
		p.failure = fmt.Sprintf("crash: %v", p.command.ProcessState)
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
