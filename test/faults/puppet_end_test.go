package faults

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"

	"weft/internal/tool/nccl"
)

// puppetEnd is one end of a connection, from handle or listener to close.
type puppetEnd struct {
	handle   *nccl.Handle
	listener *nccl.ListenComm
	send     *nccl.SendComm
	recv     *nccl.RecvComm
	messages []*puppetMessage
}

type puppetMessage struct {
	memory  *nccl.Memory
	buffer  nccl.Buffer
	request nccl.Request
}

func (e *puppetEnd) connect(net *nccl.Net, device int, r *reply) (err error) {
	e.send, err = net.Connect(device, e.handle)
	r.Done = e.send != nil
	return err
}

func (e *puppetEnd) accept(r *reply) (err error) {
	if e.recv, err = e.listener.Accept(); e.recv == nil {
		return err
	}
	listener := e.listener
	e.listener, r.Done = nil, true
	return listener.Close()
}

func (e *puppetEnd) comm() *nccl.Comm {
	if e.send != nil {
		return &e.send.Comm
	}
	return &e.recv.Comm
}

// fill writes the payload of a connection's nth message.
func fill(data []byte, nth int) {
	_, _ = rand.NewChaCha8([32]byte{byte(nth)}).Read(data) // it never fails
}

// register makes the buffer of the next message. Writing past its end faults.
func (e *puppetEnd) register(size int, r *reply) error {
	memory, err := nccl.AllocGuarded(size)
	if err != nil {
		return err
	}
	r.ID = len(e.messages)
	if e.send != nil {
		fill(memory.Bytes(), r.ID)
	}
	region, err := e.comm().RegMr(memory.Bytes(), nccl.PointerHost)
	if err == nil {
		e.messages = append(e.messages, &puppetMessage{memory: memory, buffer: nccl.Buffer{Data: memory.Bytes(), Region: region}})
	}
	return err
}

func (e *puppetEnd) advance(nth int, r *reply) (err error) {
	m := e.messages[nth]
	if !m.request.Posted() {
		if e.send != nil {
			m.request, err = e.send.Isend(m.buffer)
		} else {
			m.request, err = e.recv.Irecv(m.buffer)
		}
		return err
	}
	var sizes [1]int
	if r.Done, err = m.request.Test(sizes[:]); !r.Done || e.send != nil {
		return err
	}
	want := make([]byte, len(m.buffer.Data))
	fill(want, nth)
	if sizes[0] != len(want) || !bytes.Equal(want, m.buffer.Data) {
		return fmt.Errorf("message %d of %d bytes arrived as %d bytes that differ", nth, len(want), sizes[0])
	}
	return nil
}

// close follows NCCL's abort: deregister, free the buffers, close.
func (e *puppetEnd) close() (err error) {
	for _, m := range e.messages {
		err = errors.Join(err, e.comm().DeregMr(m.buffer.Region), m.memory.Revoke())
	}
	switch {
	case e.send != nil:
		err = errors.Join(err, e.send.Close())
	case e.recv != nil:
		err = errors.Join(err, e.recv.Close())
	case e.listener != nil:
		err = errors.Join(err, e.listener.Close())
	}
	if e.handle != nil {
		e.handle.Free()
	}
	*e = puppetEnd{}
	return err
}
