package conformance

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
	"weft/internal/tool/nccl"
)

// rank is one process of a case. Its methods end the process on failure, so cases read as straight lines.
type rank struct {
	id         int
	options    Options
	device     int
	net        *nccl.Net
	properties nccl.Properties // of device
	maxRecvs   int             // the lower of both ranks'
	suite      child.Link
	peer       *peer
	links      uint64 // made so far; both ranks count alike

	doing   atomic.String // for the report of a hang
	loading atomic.Bool
	failing sync.Mutex // never unlocked: only the first failure is reported
}

// RankRole is the process of one rank. An executable that calls Run must pass it to child.Main.
var RankRole = child.Role{Name: "check-rank", Run: runRank}

func runRank(suite child.Link) error {
	job, err := child.Receive[assignment](context.Background(), suite, 0)
	if err != nil {
		return fmt.Errorf("the suite %w", err)
	}
	// Each of a case's threads spins, and must not wait for another to give up its turn.
	runtime.GOMAXPROCS(2 * maxThreads)
	runtime.LockOSThread()
	nccl.EchoLog(nccl.LogInfo)

	r := &rank{id: job.Rank, options: job.Options, device: job.Options.device(job.Rank), suite: suite}
	cases := Cases()
	index := slices.IndexFunc(cases, func(c Case) bool { return c.Name == job.Case })
	r.expect(index >= 0, "no case is named %s", job.Case)

	deadline := r.options.stretched(caseDeadline)
	time.AfterFunc(deadline, func() {
		if r.doing.Load() == awaitingPeer {
			time.Sleep(promptLimit) // its outcome says more, and this rank's exit would change it
		}
		r.fail(fmt.Sprintf("hang: still %s after %v", r.doing.Load(), deadline))
	})
	r.load()
	if cases[index].ranks > 1 {
		r.peer = connectPeer(r)
		r.maxRecvs = min(r.maxRecvs, r.peer.swap(r.maxRecvs))
	}
	cases[index].run(r)
	r.exit()
	return nil
}

func (r *rank) load() {
	r.doing.Store("loading the plugin")
	r.loading.Store(true)
	defer r.loading.Store(false)
	library, err := nccl.Open(r.options.Library, r.options.ABI)
	r.must(err)
	missing := library.MissingSlots()
	r.expect(len(missing) == 0, "these slots of the table are NULL: %v", missing)
	r.net = r.initialise(library)
	devices, err := r.net.Devices()
	r.must(err)
	r.expect(r.device < devices, "device %d is wanted, but the plugin offers %d devices", r.device, devices)
	r.properties, err = r.net.Properties(r.device)
	r.must(err)
	r.maxRecvs = min(max(r.properties.MaxRecvs, 1), nccl.MaxGroup)
}

func (r *rank) initialise(library *nccl.Library) *nccl.Net {
	r.doing.Store("in init")
	net, err := library.Init(nccl.Config{CommID: 1})
	r.must(err)
	return net
}

// exit passes the case, provided that the plugin survives the end of the process.
func (r *rank) exit() {
	r.doing.Store("exiting")
	r.must(child.Send(r.suite, outcome{Passed: true}))
	nccl.Exit(0)
}

// die ends the rank with no chance for the plugin to notify its peer.
func (r *rank) die() {
	r.must(child.Send(r.suite, outcome{Killed: true}))
	r.must(unix.Kill(os.Getpid(), unix.SIGKILL))
	select {}
}

func (r *rank) fail(failure string) {
	r.failing.Lock()
	if r.loading.Load() {
		failure = unusable + failure
	}
	_ = child.Send(r.suite, outcome{Failure: failure})
	os.Exit(1)
}

func (r *rank) expect(holds bool, format string, arguments ...any) {
	if !holds {
		r.fail(fmt.Sprintf(format, arguments...))
	}
}

func (r *rank) must(err error) {
	if err != nil {
		r.fail(err.Error())
	}
}

// expectWarning checks that the plugin said why, before it returned the given error.
func (r *rank) expectWarning(err error) {
	warned := slices.ContainsFunc(nccl.TakeLog(), func(line nccl.LogLine) bool { return line.Level == nccl.LogWarn })
	r.expect(warned, "no warning gave the cause of the error (%v)", err)
}

// sends tells rank 0, the usual sender, from rank 1.
func (r *rank) sends() bool { return r.id == 0 }

// bulk shrinks a size, but not so far that a transport would treat the message as a small one.
func (r *rank) bulk(size int) int { return max(size/max(r.options.Shrink, 1), min(size, 256*kib)) }

// repeats shrinks a count.
func (r *rank) repeats(count int) int { return max(count/max(r.options.Shrink, 1), min(count, 4)) }
