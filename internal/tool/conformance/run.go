package conformance

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Ranks enforce the deadline themselves, as they know what they wait for. This is for one that cannot.
	backstop = 5 * time.Second
	// The first rank to fail may only have seen the effect, so its peer gets a moment to report the cause.
	peerGrace = 200 * time.Millisecond
)

// Run runs one case in processes of its own, and leaves none behind.
func Run(ctx context.Context, c Case, options Options) Result {
	start := time.Now()
	failures, log := runRanks(ctx, c, options)
	result := Result{Case: c, Passed: len(failures) == 0, Seconds: time.Since(start).Seconds()}
	if !result.Passed {
		result.Failure, result.Log = strings.Join(failures, "\n"), log
		result.Unusable = strings.Contains(result.Failure, unusable)
	}
	return result
}

func runRanks(ctx context.Context, c Case, options Options) (failures []string, log string) {
	limit := options.stretched(caseDeadline) + backstop
	ctx, killRanks := context.WithTimeoutCause(ctx, limit, fmt.Errorf("hang: still running after %v", limit))
	defer killRanks()

	processes, err := startRanks(ctx, c, options)
	if err != nil {
		failures = append(failures, "start ranks: "+err.Error())
		killRanks()
	}
	ended := make(chan *process)
	for _, p := range processes {
		go func() {
			p.wait(ctx)
			ended <- p
		}()
	}
	for range processes {
		p := <-ended
		for _, other := range processes {
			other.Signal(unix.SIGCONT) // it may have been left stopped
		}
		if p.failure == "" || p.cutShort && len(failures) > 0 {
			continue
		}
		failures = append(failures, fmt.Sprintf("rank %d: %s", p.rank, p.failure))
		time.AfterFunc(peerGrace, killRanks)
	}
	for _, p := range processes {
		log += p.output.labelled(fmt.Sprintf("[%d] ", p.rank))
	}
	return failures, log
}

// startRanks returns the processes that did start, also on error.
func startRanks(ctx context.Context, c Case, options Options) ([]*process, error) {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ends := [2]*os.File{os.NewFile(uintptr(sockets[0]), "peer"), os.NewFile(uintptr(sockets[1]), "peer")}
	defer ends[0].Close()
	defer ends[1].Close()

	var processes []*process
	for rank := range c.ranks {
		p, err := startProcess(ctx, assignment{c.Name, rank, options}, ends[rank])
		if err != nil {
			return processes, err
		}
		processes = append(processes, p)
	}
	return processes, nil
}
