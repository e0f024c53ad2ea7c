package harness

// This file, usage.go and stream.go run in a rank's process.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
	"weft/internal/tool/nccl"
	"weft/test/internal/collective"
)

type op string

const (
	opSetenv   op = "setenv"
	opGetenv   op = "getenv"
	opInit     op = "init"
	opDevices  op = "list the devices"
	opListen   op = "listen"
	opDial     op = "take a handle"
	opConnect  op = "connect"
	opAccept   op = "accept"
	opRegister op = "register"
	opAdvance  op = "post or test"
	opClose    op = "close"
	opUnmap    op = "unmap"
	opStream   op = "start a stream"
	opRing     op = "take a place in a ring"
	opReport   op = "report"
	opMeasure  op = "measure"
	opExhaust  op = "use up descriptors"
	opRelease  op = "release descriptors"
	opProfile  op = "drive the profiler"
	opResetAll op = "reset all connections"
	opReset    op = "reset the data connections"
)

type request struct {
	Op                   op
	End, Message, Device int
	Count                int
	Text                 string
	Handle               nccl.Handle `json:",omitzero"`
	ABI                  nccl.ABI
	TrafficClass         *int
	ReadOnly             bool
	Ring                 RingSpec `json:",omitzero"`
	PollEvery            time.Duration
	Steps                []collective.Step `json:",omitempty"`
}

type reply struct {
	ID                 int
	Done               bool
	Text               string
	Devices            []nccl.Properties
	Handle             nccl.Handle `json:",omitzero"`
	Usage              Usage       `json:",omitzero"`
	Sending, Receiving Progress    `json:",omitzero"`

	Result nccl.Result // what the plugin returned
	Broken string      // what went wrong besides: a breach of the ABI, or wrong data
	Log    []nccl.LogLine
}

var rankRole = child.Role{Name: "test-rank", Run: func(parent child.Link) error {
	if err := new(server).serve(parent); err != nil {
		return fmt.Errorf("%w %v", err, nccl.TakeLog())
	}
	nccl.Exit(0)
	return nil
}}

type server struct {
	net              *nccl.Net
	collectives      collective.Process
	ends             []*serverEnd
	takenDescriptors []int

	sending, receiving *stream
	relay              relay
	ticks              <-chan time.Time // nil until there is a stream
}

type serverEnd struct {
	*LocalEnd
	messages []*serverMessage
}

type serverMessage struct {
	LocalMessage
	memory *nccl.Memory
}

// serve returns nil once the test has closed the link.
func (s *server) serve(parent child.Link) (err error) {
	requests := make(chan request)
	go func() {
		defer close(requests)
		for {
			req, err := child.Receive[request](context.Background(), parent, 0)
			if err != nil {
				return
			}
			requests <- req
		}
	}()
	for err == nil {
		select {
		case <-s.ticks:
			s.relay.pace(s.sending, s.receiving)
			err = errors.Join(s.receiving.step(), s.sending.step())
		case req, more := <-requests:
			if !more {
				return nil
			}
			var r reply
			if err := s.handle(req, &r); err != nil && (errors.Is(err, nccl.ErrBreach) || !errors.As(err, &r.Result)) {
				r.Broken = err.Error()
			}
			r.Sending, r.Receiving, r.Log = s.sending.report(), s.receiving.report(), nccl.TakeLog()
			err = child.Send(parent, r)
		}
	}
	return err
}

func (s *server) handle(req request, r *reply) (err error) {
	switch req.Op {
	case opSetenv:
		name, value, _ := strings.Cut(req.Text, "=")
		err = nccl.Setenv(name, value)
	case opGetenv:
		r.Text = nccl.Getenv(req.Text)
	case opInit:
		if err = s.initialise(req.Text, req.ABI, req.TrafficClass); err == nil {
			r.Devices, err = s.listDevices()
		}
	case opDevices:
		r.Devices, err = s.listDevices()
	case opListen:
		err = s.listen(req, r)
	case opDial:
		r.ID = s.add(DialLocal(s.net, req.Device, req.Handle))
	case opConnect, opAccept:
		r.Done, err = s.ends[req.End].Connect()
	case opRegister:
		r.ID, err = s.ends[req.End].register(req.Count)
	case opAdvance:
		r.Done, err = s.ends[req.End].advance(req.Message)
	case opClose:
		err, s.ends[req.End] = s.ends[req.End].abort(), nil
	case opUnmap:
		err = s.ends[req.End].messages[req.Message].memory.Revoke()
	case opStream:
		s.startStream(s.ends[req.End].LocalEnd, req.Count, req.PollEvery)
	case opRing:
		s.relay.RingSpec = req.Ring
	case opMeasure:
		r.Usage, err = measure()
	case opExhaust:
		err = s.exhaust(req.Count)
	case opRelease:
		err = s.release(len(s.takenDescriptors))
	case opReset, opResetAll:
		err = resetConnections(req.Op == opResetAll)
	case opProfile:
		err = s.collectives.Do(req.Steps)
	case opReport: // every reply has the streams' progress
	}
	return err
}

func (s *server) initialise(path string, abi nccl.ABI, trafficClass *int) error {
	library, err := nccl.Open(path, abi)
	if err == nil {
		s.net, err = library.Init(nccl.Config{TrafficClass: trafficClass})
	}
	return err
}

func (s *server) listDevices() (devices []nccl.Properties, err error) {
	count, err := s.net.Devices()
	for device := range count {
		properties, err := s.net.Properties(device)
		if err != nil {
			return nil, err
		}
		devices = append(devices, properties)
	}
	return devices, err
}

func (s *server) add(end *LocalEnd) (id int) {
	s.ends = append(s.ends, &serverEnd{LocalEnd: end})
	return len(s.ends) - 1
}

func (s *server) listen(req request, r *reply) error {
	memory, err := nccl.Alloc(nccl.HandleSize)
	if err != nil {
		return err
	}
	defer func() { _ = memory.Free() }()
	if req.ReadOnly {
		if err := unix.Mprotect(memory.Bytes(), unix.PROT_READ); err != nil {
			return err
		}
	}
	handle := (*nccl.Handle)(memory.Bytes())
	end, err := ListenLocal(s.net, req.Device, handle)
	if err == nil {
		r.ID, r.Handle = s.add(end), *handle
	}
	return err
}

func (s *server) startStream(end *LocalEnd, largest int, pollEvery time.Duration) {
	s.ticks = time.Tick(pollEvery)
	if end.listener == nil {
		s.sending = newStream(end, largest)
	} else {
		s.receiving = newStream(end, largest)
	}
}

// fillPayload writes the payload of a connection's nth message.
func fillPayload(data []byte, nth int) {
	_, _ = rand.NewChaCha8([32]byte{byte(nth)}).Read(data) // it never fails
}

// register makes the buffer of the next message. Writing past its end faults.
func (e *serverEnd) register(size int) (nth int, err error) {
	memory, err := nccl.AllocGuarded(size)
	if err != nil {
		return 0, err
	}
	nth = len(e.messages)
	if e.send != nil {
		fillPayload(memory.Bytes(), nth)
	}
	region, err := e.Comm().RegMr(memory.Bytes(), nccl.PointerHost)
	if err == nil {
		e.messages = append(e.messages, &serverMessage{LocalMessage{Buffer: nccl.Buffer{Data: memory.Bytes(), Region: region}}, memory})
	}
	return nth, err
}

func (e *serverEnd) advance(nth int) (done bool, err error) {
	m := e.messages[nth]
	if done, err = e.Advance(&m.LocalMessage); !done || e.send != nil {
		return done, err
	}
	want := make([]byte, len(m.Buffer.Data))
	fillPayload(want, nth)
	if m.size[0] != len(want) || !bytes.Equal(want, m.Buffer.Data) {
		return false, fmt.Errorf("%w: message %d of %d bytes arrived as %d bytes that differ", errWrongData, nth, len(want), m.size[0])
	}
	return true, nil
}

func (e *serverEnd) abort() (err error) {
	for _, m := range e.messages {
		err = errors.Join(err, e.Comm().DeregMr(m.Buffer.Region), m.memory.Revoke())
	}
	return errors.Join(err, e.Close())
}
