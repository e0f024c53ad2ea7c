package conformance

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
	"weft/internal/tool/nccl"
)

const awaitingPeer = "waiting for the other rank"

// peer is the other rank, reached outside the plugin, as through NCCL's bootstrap network.
type peer struct {
	r      *rank
	pid    int
	socket *os.File
	inbox  chan []byte
	gone   chan struct{} // closed when the peer's process has ended
}

func connectPeer(r *rank) *peer {
	p := &peer{r: r, socket: child.ExtraFile(), inbox: make(chan []byte, 1024), gone: make(chan struct{})}
	go p.read()
	p.pid = p.swap(os.Getpid())
	return p
}

func (p *peer) read() {
	defer close(p.gone)
	defer close(p.inbox)
	for {
		data := make([]byte, nccl.HandleSize)
		size, err := p.socket.Read(data)
		if err != nil {
			return
		}
		p.inbox <- data[:size]
	}
}

func (p *peer) send(data []byte) {
	if _, err := p.socket.Write(data); err != nil {
		p.lost()
	}
}

func (p *peer) receive() []byte {
	p.r.doing.Store(awaitingPeer)
	data, open := <-p.inbox
	if !open {
		p.lost()
	}
	return data
}

// lost lets the suite end this rank, so that the report shows only the peer's own failure.
func (p *peer) lost() {
	time.Sleep(promptLimit)
	p.r.fail("the other rank ended early")
}

func (p *peer) sendInt(value int) { p.send(binary.LittleEndian.AppendUint64(nil, uint64(value))) }

func (p *peer) receiveInt() int { return int(binary.LittleEndian.Uint64(p.receive())) }

// hasSent reports whether receiveInt would return at once.
func (p *peer) hasSent() bool { return len(p.inbox) > 0 }

func (p *peer) swap(value int) int {
	p.sendInt(value)
	return p.receiveInt()
}

// barrier waits, with no call to the plugin, until the peer has got as far.
func (p *peer) barrier() { p.swap(0) }

// awaitMessage waits until the peer sends something or ends, but no longer than the span.
func (p *peer) awaitMessage(span time.Duration) {
	expired := after(span)
	p.r.await("the other rank", func() bool {
		select {
		case <-p.gone:
			return true
		default:
			return p.hasSent() || expired()
		}
	})
}

// whileStopped runs the action with every thread of the peer frozen, the plugin's included.
func (p *peer) whileStopped(action func()) {
	p.r.must(unix.Kill(p.pid, unix.SIGSTOP))
	p.r.await("the other rank to stop", func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.pid))
		p.r.must(err)
		return bytes.Contains(stat, []byte(") T "))
	})
	action()
	p.r.must(unix.Kill(p.pid, unix.SIGCONT))
}
