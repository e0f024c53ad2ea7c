package tcp

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/tcp/internal/sock"
)

var errPeerClosed = errors.New("the peer closed it")

// conn is one socket on a lane, whose caller owns it.
type conn struct {
	reader
	writer
	lane   *lane
	fd     sock.FD
	dialed bool
	race   *race // if it was dialed in several ways
	// bulk is the path that has the socket to itself. If that is nil, sharers counts the paths.
	bulk       *path
	sharers    int
	key        sharedKey // of a shared one that was dialed
	active     bool      // it is in the lane's list
	failed     bool
	configured bool // one that was accepted

	// closing keeps the descriptor's number from passing to another file during stats.
	closing sync.RWMutex
	closed  bool
	losses  transport.LossCounts
}

func (c *conn) takesPieces() bool { return c.bulk != nil && c.bulk.placer != nil }

// turn does some of the connection's work, and reports whether more can be done at once.
func (c *conn) turn() bool {
	c.flush()
	if c.canRead() {
		if err := c.read(); err != nil {
			c.ended = true
			c.fail(err)
		}
	}
	return !c.closed && c.canRead()
}

// flush leaves the input open after an error, as a dead peer's last bytes may be there.
func (c *conn) flush() {
	if c.failed {
		c.writer = writer{}
	} else if c.canWrite() {
		if err := c.write(); err != nil {
			c.fail(err)
		}
	}
}

// fail takes down every path of the connection.
func (c *conn) fail(cause error) {
	if errors.Is(cause, io.EOF) {
		cause = errPeerClosed
	} else if errors.Is(cause, unix.EFAULT) {
		cause = fault.Internal.Errorf("a buffer is not in this process's memory: %w", cause)
	}
	if c.ended {
		_ = unix.Shutdown(int(c.fd), unix.SHUT_RDWR) // it fails only if the connection is gone
	}
	if c.failed {
		return
	}
	c.failed, c.writer = true, writer{}
	c.lane.stopSharing(c)
	if c.bulk != nil {
		c.bulk.down(cause)
		return
	}
	for _, p := range c.lane.paths {
		if p.conn == c {
			p.down(cause)
		}
	}
	if c.sharers == 0 {
		_ = c.close() // nothing is left to report it to
	}
}

// leave follows the close of one of a shared connection's paths. The end that dialed
// closes it after the last, since only that end knows of paths that are still to come.
func (c *conn) leave() error {
	if c.sharers--; c.sharers > 0 {
		return nil
	}
	if c.dialed || c.failed {
		return c.close()
	}
	setKeepAlive(c.fd, true) // in case that close is lost
	return nil
}

func (c *conn) close() error {
	c.closing.Lock()
	defer c.closing.Unlock()
	if c.closed {
		return nil
	}
	c.closed, c.ended, c.into, c.writer = true, true, nil, writer{}
	if c.race != nil {
		c.race.cancel()
	}
	if c.lane.stopSharing(c); c.fd == noSocket {
		return nil
	}
	c.lane.remove(c)
	if err := unix.Close(int(c.fd)); err != nil {
		return fmt.Errorf("close a socket: %w", err)
	}
	return nil
}

// isBackingOff reports whether TCP has timed out. It may then wait for seconds
// after the link is back, where a new connection would work at once.
func (c *conn) isBackingOff() bool {
	if c.fd == noSocket {
		const firstTimeout = time.Second
		return time.Since(c.race.began) > firstTimeout
	}
	return c.fd.Info().Retransmits > 0
}

// info may be called by any thread. It finds nothing once the socket is closed, or if c is nil.
func (c *conn) info() (_ unix.TCPInfo, found bool) {
	if c == nil {
		return unix.TCPInfo{}, false
	}
	c.closing.RLock()
	defer c.closing.RUnlock()
	if c.closed {
		return unix.TCPInfo{}, false
	}
	return c.fd.Info(), true
}

func (c *conn) stats() transport.PathStats {
	info, _ := c.info()
	stats := transport.PathStats{AckedBytes: info.Bytes_acked, Retransmits: int(info.Total_retrans)}
	// The least is all ones until there is a sample.
	stats.RoundTrip = time.Duration(min(info.Min_rtt, info.Rtt)) * time.Microsecond
	stats.LateRoundTrip = time.Duration(info.Rtt+4*info.Rttvar) * time.Microsecond
	return stats
}
