package conformance

import "weft/internal/tool/nccl"

// link is this rank's end of a connection: one of send and recv is set.
type link struct {
	r    *rank
	send *nccl.SendComm
	recv *nccl.RecvComm
	seed uint64 // of the latest message; both ends count alike
}

// link connects rank 0 to rank 1.
func (r *rank) link() *link { return r.linkFrom(0) }

func (r *rank) linkFrom(sender int) *link {
	l := r.beginLink(sender).complete()
	r.peer.barrier()
	return l
}

// selfLink connects the rank to itself, on one thread.
func (r *rank) selfLink() (sending, receiving *link) {
	seed := r.nextSeed()
	accepting := r.listen(nccl.NewHandle(), seed)
	handle := nccl.NewHandle()
	*handle = *accepting.handle
	connecting := &setup{link: link{r: r, seed: seed}, handle: handle}
	r.completeAll(connecting, accepting)
	return connecting.complete(), accepting.complete()
}

func (r *rank) nextSeed() uint64 {
	r.links++
	return r.links << 32
}

func (l *link) comm() *nccl.Comm {
	if l.send != nil {
		return &l.send.Comm
	}
	return &l.recv.Comm
}

func (l *link) register(data []byte) nccl.Region {
	region, err := l.comm().RegMr(data, nccl.PointerHost)
	l.r.must(err)
	l.r.expect(region != nccl.Region{}, "regMr gave a NULL mhandle")
	return region
}

func (l *link) deregister(region nccl.Region) { l.r.must(l.comm().DeregMr(region)) }

// carry moves and verifies the plan's messages.
func (l *link) carry(messages plan) {
	f := l.flow(messages)
	l.r.drive(f)
	f.release()
}

func (l *link) close() {
	l.r.doing.Store("closing a comm")
	if l.send != nil {
		l.r.must(l.send.Close())
	} else {
		l.r.must(l.recv.Close())
	}
}

// finish shows that the link works, and closes it.
func (l *link) finish() {
	l.carry(sample)
	l.close()
}

// carryToSelf moves and verifies the plan's messages over both ends of a selfLink.
func carryToSelf(sending, receiving *link, messages plan) {
	in, out := receiving.flow(messages), sending.flow(messages)
	sending.r.drive(in, out)
	in.release()
	out.release()
}

// setup is a link that connect or accept has yet to yield.
type setup struct {
	link
	handle   *nccl.Handle
	listener *nccl.ListenComm // on the receiving side
}

// beginLink has the receiver listen, and carries the handle to the sender.
func (r *rank) beginLink(sender int) *setup { return r.beginLinkIn(sender, nccl.NewHandle()) }

func (r *rank) beginLinkIn(sender int, handle *nccl.Handle) *setup {
	if r.id == sender {
		copy(handle[:], r.peer.receive())
		return &setup{link: link{r: r, seed: r.nextSeed()}, handle: handle}
	}
	s := r.listen(handle, r.nextSeed())
	r.peer.send(handle[:])
	return s
}

func (r *rank) listen(handle *nccl.Handle, seed uint64) *setup {
	r.doing.Store("in listen")
	listener, err := r.net.Listen(r.device, handle)
	r.must(err)
	return &setup{link{r: r, seed: seed}, handle, listener}
}

// poll calls connect or accept once, unless the comm is already there, and reports whether it is.
func (s *setup) poll() bool {
	var err error
	switch {
	case s.send != nil || s.recv != nil:
	case s.listener == nil:
		s.r.promptly("one call of connect", func() { s.send, err = s.r.net.Connect(s.r.device, s.handle) })
	default:
		s.r.promptly("one call of accept", func() { s.recv, err = s.listener.Accept() })
	}
	s.r.must(err)
	return s.send != nil || s.recv != nil
}

// complete waits for the comm, and closes the listen comm straight after, as NCCL does.
func (s *setup) complete() *link {
	s.r.completeAll(s)
	if s.listener != nil {
		s.r.must(s.listener.Close())
	}
	return &s.link
}

// completeAll polls the setups in turn until each has its comm.
func (r *rank) completeAll(setups ...*setup) {
	r.await("connect or accept to yield a comm", func() bool {
		all := true
		for _, s := range setups {
			all = s.poll() && all
		}
		return all
	})
}
