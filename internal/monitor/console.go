package monitor

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/log"
)

const (
	// linesPerWindow bounds the errors, and apart from them the other lines, so
	// that a storm of failovers cannot hide the error that follows it.
	linesPerWindow = 10
	window         = time.Minute
	// maxConsoleLine is below PIPE_BUF, so that the lines of ranks do not mix.
	maxConsoleLine = 1500
	// ConsoleTimeout is the longest wait for a line to be written.
	ConsoleTimeout = 500 * time.Millisecond

	tooMany = "more has happened than is shown here. NCCL_DEBUG=WARN or NCCL_WEFT_EVENT_DIR gives all of it"
)

// Console prints alerts, once for each cause. Its thread starts with the first.
type Console struct {
	descriptor int
	now        func() time.Time
	queue      chan string
	start      func()
	backlog

	mu             sync.Mutex
	printed        map[string]bool
	windowStart    time.Time
	errors, others int       // in this window
	lastError      time.Time // when its line was queued
}

// NewConsole returns a console on a descriptor that the process was given.
func NewConsole(descriptor int) *Console {
	c := &Console{descriptor: descriptor, now: time.Now, queue: make(chan string, 4*linesPerWindow), printed: map[string]bool{}}
	c.start = sync.OnceFunc(func() { fault.Guard(func(error) { c.ended.Store(true) }).Go(c.run) })
	c.ended.Store(!c.isInherited())
	return c
}

// isInherited is false in a process that has closed its standard error. The
// number may then stand for a socket or a file of data.
func (c *Console) isInherited() bool {
	flags, err := unix.FcntlInt(uintptr(c.descriptor), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// Alert is a log.Alerter. It waits briefly for the line of an error, as a host may
// abort on the call's result, and then runs no exit handler.
func (c *Console) Alert(level log.Level, cause, line string) {
	c.mu.Lock()
	c.enqueueLocked(level, cause, line)
	timeout := ConsoleTimeout - time.Since(c.lastError)
	c.mu.Unlock()
	if level == log.Error {
		c.Flush(timeout)
	}
}

func (c *Console) enqueueLocked(level log.Level, cause, line string) {
	if c.printed[cause] || c.ended.Load() {
		return
	}
	if now := c.now(); now.Sub(c.windowStart) >= window {
		c.windowStart, c.errors, c.others = now, 0, 0
	}
	count := &c.others
	if level == log.Error {
		count = &c.errors
	}
	if *count++; *count > linesPerWindow {
		cause, line = tooMany, tooMany
	}
	if !c.printed[cause] && len(c.queue) < cap(c.queue) {
		c.printed[cause] = true
		c.unfinished.Inc()
		c.queue <- "weft: " + log.Excerpt(line, maxConsoleLine) + "\n"
		c.start()
		if level == log.Error {
			c.lastError = time.Now()
		}
	}
}

func (c *Console) run() {
	// The SIGPIPE of a broken pipe stays pending on this thread, where the host never sees it.
	runtime.LockOSThread()
	var brokenPipe unix.Sigset_t
	brokenPipe.Val[0] = 1 << (unix.SIGPIPE - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &brokenPipe, nil) // it fails only for a bad argument
	for line := range c.queue {
		c.write([]byte(line))
		c.unfinished.Dec()
	}
}

// write waits for a full pipe, and drops a line that cannot be written.
func (c *Console) write(line []byte) {
	for len(line) > 0 && c.isInherited() {
		written, err := unix.Write(c.descriptor, line)
		switch {
		case err == nil:
			line = line[written:]
		case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(c.descriptor), Events: unix.POLLOUT}}, -1) // the next write reports any error
		default:
			return
		}
	}
}
