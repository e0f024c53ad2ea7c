package conformance

import (
	"encoding/binary"
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
)

var connectingCases = []Case{
	pair("connect-never-blocks", "connect returns at once while the peer is stopped or has yet to call accept.", connectNeverBlocks),
	pair("accept-never-blocks", "accept returns at once before any connect, and while the peer is stopped halfway.", acceptNeverBlocks),
	pair("one-side-finishes", "Once one side has its comm, the other gets its own with no more calls there.", oneSideFinishes),
	solo("self-connection", "One thread can connect a device to itself by alternating connect and accept.", transferToSelf),
	pair("many-pending", "Many connections in both directions can be pending at once, and none is mixed up.", manyPending),
	pair("handle-buffers", "A handle may be unaligned, dirty and at a recycled address, and is only 128 bytes.", handleBuffers),
	pair("unused-listen", "A listen comm may be closed with no accept, its handle never used.", unusedListen),
	pair("recv-outlives-listen", "A receive comm outlives its listen comm, whenever that is closed.", recvOutlivesListen),
	solo("null-closes", "closeSend, closeRecv and deregMr of NULL succeed.", nullCloses),
	solo("foreign-handle", "connect refuses another transport's handle, with a warning.", foreignHandle),
	pair("bootstrap", "A ring of unaligned buffers, registered for each exchange, with counting tags, works.", bootstrap),
}

func (s *setup) pollForAMoment() {
	over := after(s.r.moments(1))
	s.r.await("a moment", func() bool { return s.poll() || over() })
}

func connectNeverBlocks(r *rank) {
	beforeAccept, whileStopped := r.beginLink(0), r.beginLink(0)
	if r.sends() {
		r.peer.whileStopped(whileStopped.pollForAMoment)
		beforeAccept.pollForAMoment()
	}
	r.peer.barrier()
	r.completeAll(beforeAccept, whileStopped)
	beforeAccept.complete().finish()
	whileStopped.complete().finish()
}

func acceptNeverBlocks(r *rank) {
	s := r.beginLink(0)
	if !r.sends() {
		for range r.repeats(5000) {
			r.expect(!s.poll(), "accept yielded a comm before any connect")
		}
	}
	r.peer.barrier()
	if r.sends() {
		s.poll()
	}
	r.peer.barrier()
	if !r.sends() {
		r.peer.whileStopped(s.pollForAMoment)
	}
	s.complete().finish()
}

func oneSideFinishes(r *rank) {
	for slowRank := range 2 {
		s := r.beginLink(0)
		r.await("connect or accept to yield a comm", func() bool {
			if r.id == slowRank {
				time.Sleep(r.moments(1) / 4)
			}
			return s.poll()
		})
		r.peer.barrier()
		s.complete().finish()
	}
}

func manyPending(r *rank) {
	setups := make([]*setup, r.repeats(64))
	for i := range setups {
		setups[i] = r.beginLink(i % 2)
	}
	r.completeAll(setups...)
	for _, s := range setups {
		s.complete().carry(exact(100))
	}
	for _, s := range setups {
		s.close()
	}
}

func handleBuffers(r *rank) {
	// The buffer ends one byte short of a guard page, which makes its address odd.
	memory := r.allocate(2*nccl.HandleSize + 1).Bytes()
	before, handle, behind := memory[:nccl.HandleSize], (*nccl.Handle)(memory[nccl.HandleSize:]), memory[2*nccl.HandleSize:]
	fill(memory, blank)
	var links []*link
	for range 4 {
		links = append(links, r.beginLinkIn(0, handle).complete())
		r.expect(firstOther(before, blank) < 0 && firstOther(behind, blank) < 0, "bytes outside the handle were written")
	}
	fill(handle[:], spent)
	for _, l := range links {
		l.finish()
	}
}

func unusedListen(r *rank) {
	s := r.beginLink(0)
	for range r.repeats(2000) {
		unused := r.listen(nccl.NewHandle(), 0)
		r.must(unused.listener.Close())
		unused.handle.Free()
	}
	s.complete().finish()
}

func recvOutlivesListen(r *rank) {
	early := r.link()
	r.pause()
	early.finish()

	late := r.beginLink(0)
	r.completeAll(late)
	late.carry(sample)
	late.complete().finish()
}

func nullCloses(r *rank) {
	r.must(r.net.NullSendComm().Close())
	r.must(r.net.NullRecvComm().Close())
	sending, receiving := r.selfLink()
	sending.deregister(nccl.Region{})
	receiving.deregister(nccl.Region{})
	carryToSelf(sending, receiving, sample)
}

func foreignHandle(r *rank) {
	// NCCL's own transports start their handles with a socket address. This one is ours, and never answers.
	silent, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	r.must(err)
	defer silent.Close()
	address := binary.NativeEndian.AppendUint16(nil, unix.AF_INET)
	address = binary.BigEndian.AppendUint16(address, uint16(silent.Addr().(*net.TCPAddr).Port))
	address = append(address, 127, 0, 0, 1)

	for _, content := range [][]byte{nil, address} {
		handle := nccl.NewHandle()
		clear(handle[:])
		copy(handle[:], content)
		var comm *nccl.SendComm
		nccl.TakeLog()
		r.promptly("refusing a foreign handle", func() {
			r.await("connect to fail", func() bool {
				comm, err = r.net.Connect(r.device, handle)
				return comm != nil || err != nil
			})
		})
		r.expect(comm == nil, "connect yielded a comm for a foreign handle")
		r.expect(!errors.Is(err, nccl.ErrBreach), "%v", err)
		r.expectWarning(err)
	}
	transferToSelf(r)
}

func bootstrap(r *rank) {
	ring := []*setup{r.beginLink(0), r.beginLink(1)}
	r.completeAll(ring...)
	next, previous := &ring[r.id].link, &ring[1-r.id].link
	for step := range r.repeats(40) {
		size := 4 + step*step*53
		exchange := plan{{{size: size, room: size, tag: step, skew: 1 + step}}}
		in, out := previous.flow(exchange), next.flow(exchange)
		in.nullSizes, out.nullSizes = true, true
		r.drive(in, out)
		in.release()
		out.release()
	}
	next.close()
	previous.close()
	r.must(ring[1-r.id].listener.Close())
}
