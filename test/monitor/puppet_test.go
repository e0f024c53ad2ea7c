package monitor

// This file runs in the rank's process.

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
	"weft/test/puppet"
)

type verb string

const (
	doLoad    verb = "load"
	doListen  verb = "listen"
	doConnect verb = "connect"
	doAccept  verb = "accept"
	doSend    verb = "send"
	doReceive verb = "receive"
	doFinish  verb = "finish"
	doClose   verb = "close"
	doExhaust verb = "use up descriptors"
	doRelease verb = "release descriptors"
)

type order struct {
	Verb   verb
	Path   string
	Size   int
	Handle nccl.Handle
}

type reply struct {
	Handle   nccl.Handle
	Failure  string
	Warnings []string
}

// servant has at most one comm each way, as a rank of a ring does.
type servant struct {
	net      *nccl.Net
	listener *nccl.ListenComm
	out      *nccl.SendComm
	in       *nccl.RecvComm
	requests []nccl.Request
	limit    unix.Rlimit
}

func TestMain(m *testing.M) {
	if orders, replies, isPuppet := puppet.Strings(); isPuppet {
		obey(orders, replies)
		nccl.Exit(0)
	}
	m.Run()
}

func obey(orders *gob.Decoder, replies *gob.Encoder) {
	var p servant
	for o := (order{}); orders.Decode(&o) == nil; o = (order{}) {
		var r reply
		if err := p.do(o, &r); err != nil {
			r.Failure = err.Error()
		}
		for _, line := range nccl.TakeLog() {
			if line.Level == nccl.LogWarn {
				r.Warnings = append(r.Warnings, line.Text)
			}
		}
		if replies.Encode(r) != nil {
			return
		}
	}
}

func (p *servant) do(o order, r *reply) (err error) {
	switch o.Verb {
	case doLoad:
		library, err := nccl.Open(o.Path, nccl.NewestFirst)
		if err == nil {
			p.net, err = library.Init(nccl.Config{})
		}
		return err
	case doListen:
		handle := nccl.NewHandle()
		p.listener, err = p.net.Listen(0, handle)
		r.Handle = *handle
		return err
	case doConnect:
		handle := nccl.NewHandle()
		*handle = o.Handle
		return repeat(func() (bool, error) { p.out, err = p.net.Connect(0, handle); return p.out != nil, err })
	case doAccept:
		return repeat(func() (bool, error) { p.in, err = p.listener.Accept(); return p.in != nil, err })
	case doSend:
		return p.post(&p.out.Comm, o.Size, p.out.Isend)
	case doReceive:
		return p.post(&p.in.Comm, o.Size, func(b nccl.Buffer) (nccl.Request, error) { return p.in.Irecv(b) })
	case doFinish:
		for ; len(p.requests) > 0 && err == nil; p.requests = p.requests[1:] {
			err = repeat(func() (bool, error) { return p.requests[0].Test(make([]int, 1)) })
		}
		return err
	case doClose:
		return p.out.Close()
	case doExhaust:
		return errors.Join(unix.Getrlimit(unix.RLIMIT_NOFILE, &p.limit), p.leaveNoDescriptor())
	case doRelease:
		return unix.Setrlimit(unix.RLIMIT_NOFILE, &p.limit)
	}
	return fmt.Errorf("unknown order %q", o.Verb)
}

func (p *servant) leaveNoDescriptor() error {
	err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 100, Max: p.limit.Max})
	for err == nil {
		_, err = unix.Dup(0)
	}
	if errors.Is(err, unix.EMFILE) {
		return nil
	}
	return err
}

func (p *servant) post(comm *nccl.Comm, size int, post func(nccl.Buffer) (nccl.Request, error)) error {
	memory, err := nccl.Alloc(size)
	if err != nil {
		return err
	}
	region, err := comm.RegMr(memory.Bytes(), nccl.PointerHost)
	if err != nil {
		return err
	}
	request, err := post(nccl.Buffer{Data: memory.Bytes(), Region: region})
	p.requests = append(p.requests, request)
	return err
}

func repeat(step func() (bool, error)) error {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
		if done, err := step(); done || err != nil {
			return err
		}
	}
	return os.ErrDeadlineExceeded
}
