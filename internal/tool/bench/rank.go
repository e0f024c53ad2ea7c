package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
	"weft/internal/tool/nccl"
)

// settleTime lets workers that spin for a moment after traffic fall asleep, before idle ranks are watched.
const settleTime = 100 * time.Millisecond

// tellingBytes is a stream that stands out in the counters of an interface.
const tellingBytes = 256 << 10

// A transport moves messages to and from the other rank, in order. Its data calls never wait.
type transport interface {
	// listen returns a reply with the transport's name and its handle, of nccl.HandleSize bytes.
	listen() (reply, error)
	connect(peerHandle []byte) error
	// register announces the memory that all later messages lie in; nil withdraws it.
	register(memory []byte) error
	// send and receive offer a buffer, of at most inFlight unfinished ones each way.
	send(data []byte) (taken bool, err error)
	receive(data []byte) (taken bool, err error)
	// sent and received poll the oldest unfinished buffer.
	sent() (done bool, err error)
	received() (done bool, size int, err error)
	close() error
}

// rank is the state of a rank process.
type rank struct {
	setup
	transport transport
	memory    *nccl.Memory
	device    string
	detour    string
}

// RankRole is the process of one rank. An executable that runs benchmarks must pass it to child.Main.
var RankRole = child.Role{Name: "bench-rank", Run: runRank}

// runRank returns only on failure.
func runRank(parent child.Link) (err error) {
	// NCCL calls a plugin from one thread for each rank.
	runtime.LockOSThread()
	var r rank
	if r.setup, err = child.Receive[setup](context.Background(), parent, 0); err != nil {
		return fmt.Errorf("the benchmark %w", err)
	}
	return fmt.Errorf("the benchmark %w", r.serve(parent))
}

// serve handles requests until the link breaks. A rank that failed waits to be killed: its exit would give the peer an
// error that hides the cause.
func (r *rank) serve(parent child.Link) error {
	outcome, failure := r.start()
	for finished := false; ; {
		if r.detour = cmp.Or(r.detour, firstDetour(takeWarnings())); finished {
			outcome.Detour = r.detour
		}
		if err := answer(parent, outcome, failure); err != nil {
			return err
		}
		if finished {
			nccl.Exit(0)
		}
		req, err := child.Receive[request](context.Background(), parent, 0)
		if err != nil {
			return err
		}
		outcome, failure = r.handle(req)
		finished = req.Step == stepFinish
	}
}

func (r *rank) start() (reply, error) {
	nccl.EchoLog(nccl.LogWarn)
	if r.Library == "" {
		r.transport = &socket{rank: r.Rank, route: r.Route}
	} else {
		r.transport = &plugin{path: r.Library, wantedDevice: r.Device}
	}
	if r.Pause > 0 {
		r.transport = pausing{r.transport, r.Pause}
	}
	opened, err := r.transport.listen()
	r.device = opened.Device
	return opened, err
}

func (r *rank) handle(req request) (reply, error) {
	switch req.Step {
	case stepConnect:
		return reply{}, r.transport.connect(req.Handle)
	case stepBatch:
		return r.runBatch(req.Batch)
	case stepIdle:
		time.Sleep(settleTime)
		watch := startWatch()
		time.Sleep(req.Idle)
		return watch.read(), nil
	default:
		return reply{}, errors.Join(r.transport.register(nil), r.transport.close())
	}
}

func (r *rank) runBatch(b batch) (reply, error) {
	if err := r.reserve(memoryFor(b)); err != nil {
		return reply{}, err
	}
	// Not on the first batch: threads that a plugin starts on first need would inherit the pin.
	if b.Warm && r.Route.oneMachine() {
		defer pinIfFewCores(r.Rank)()
	}
	if bytes := uint64(b.Size * b.Count); b.Stream && bytes >= tellingBytes && r.device != "" {
		defer r.noteCarrier(readInterfaces(), bytes)
	}
	return newTraffic(r.transport, r.Rank, b, r.memory.Bytes()).run()
}

// noteCarrier asks the kernel, which can take another NIC than the plugin meant without telling it.
func (r *rank) noteCarrier(before interfaces, bytes uint64) {
	if other := readInterfaces().carrier(before, r.Rank, bytes, r.device); other != "" && r.detour == "" {
		r.detour = fmt.Sprintf("The bytes %s %s.", [2]string{"left by", "arrived at"}[r.Rank], other)
	}
}

func (r *rank) reserve(size int) error {
	if r.memory != nil && len(r.memory.Bytes()) >= size {
		return nil
	}
	larger, err := nccl.Alloc(size)
	if err != nil {
		return err
	}
	if err := r.transport.register(larger.Bytes()); err != nil {
		return err
	}
	smaller := r.memory
	r.memory = larger
	if smaller == nil {
		return nil
	}
	return smaller.Free()
}

// watch times an interval by the wall clock and by the CPU time of the whole process.
type watch struct {
	cpu  time.Duration
	wall time.Time
}

func startWatch() watch { return watch{processCPU(), time.Now()} }

func (w watch) read() reply { return reply{Elapsed: time.Since(w.wall), CPU: processCPU() - w.cpu} }

func processCPU() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used) // fails only for an unknown clock
	return time.Duration(used.Nano())
}
