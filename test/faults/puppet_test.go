package faults

import (
	"encoding/gob"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
	"weft/test/puppet"
)

// This file and the other puppet files run in the rank's process.

type verb string

const (
	doSetenv   verb = "setenv"
	doGetenv   verb = "getenv"
	doInit     verb = "init"
	doDevices  verb = "list the devices"
	doListen   verb = "listen"
	doTake     verb = "take a handle"
	doConnect  verb = "connect"
	doAccept   verb = "accept"
	doRegister verb = "register"
	doAdvance  verb = "post or test"
	doClose    verb = "close"
	doUnmap    verb = "unmap"
	doMeasure  verb = "measure"
	doExhaust  verb = "use up descriptors"
	doRelease  verb = "release descriptors"
)

type order struct {
	Verb                 verb
	End, Message, Device int
	Count                int
	Text                 string
	Handle               nccl.Handle
	ABI                  nccl.ABI
	ReadOnly             bool
}

type reply struct {
	ID, Count int
	Done      bool
	Text      string
	Devices   []string
	Handle    nccl.Handle
	Usage     usage

	Result nccl.Result // what the plugin returned
	Broken string      // what went wrong besides: a breach of the ABI, or wrong data
	Log    []nccl.LogLine
}

type usage struct {
	Descriptors, Threads int
	Connections          int // established, over TCP
	CPU                  time.Duration
	Listeners            []netip.AddrPort
	Libfabric            string // the file that is mapped
}

type servant struct {
	net   *nccl.Net
	ends  []*puppetEnd
	hoard []int
}

func TestMain(m *testing.M) {
	if orders, replies, isPuppet := puppet.Strings(); isPuppet {
		obey(orders, replies)
		nccl.Exit(0)
	}
	m.Run()
}

func obey(orders *gob.Decoder, replies *gob.Encoder) {
	// Go's poller takes its descriptors on first use, and dies if there are none.
	if err := measure(new(usage)); err != nil {
		panic(err)
	}
	var p servant
	for {
		var o order
		var r reply
		if orders.Decode(&o) != nil {
			return
		}
		if err := p.do(o, &r); err != nil && (errors.Is(err, nccl.ErrBreach) || !errors.As(err, &r.Result)) {
			r.Broken = err.Error()
		}
		r.Log = nccl.TakeLog()
		if replies.Encode(&r) != nil {
			return
		}
	}
}

func (p *servant) do(o order, r *reply) error {
	switch o.Verb {
	case doSetenv:
		name, value, _ := strings.Cut(o.Text, "=")
		return nccl.Setenv(name, value)
	case doGetenv:
		r.Text = nccl.Getenv(o.Text)
		return nil
	case doInit:
		return p.initialise(o, r)
	case doDevices:
		return p.listDevices(r)
	case doListen:
		return p.listen(o, r)
	case doTake:
		end := &puppetEnd{handle: nccl.NewHandle()}
		*end.handle = o.Handle
		r.ID = p.add(end)
		return nil
	case doConnect:
		return p.ends[o.End].connect(p.net, o.Device, r)
	case doAccept:
		return p.ends[o.End].accept(r)
	case doRegister:
		return p.ends[o.End].register(o.Count, r)
	case doAdvance:
		return p.ends[o.End].advance(o.Message, r)
	case doClose:
		return p.ends[o.End].close()
	case doUnmap:
		return p.ends[o.End].messages[o.Message].memory.Revoke()
	case doMeasure:
		return measure(&r.Usage)
	case doExhaust:
		return p.exhaust(o.Count)
	case doRelease:
		return p.release(len(p.hoard))
	}
	return fmt.Errorf("unknown order %q", o.Verb)
}

func (p *servant) initialise(o order, r *reply) error {
	library, err := nccl.Open(o.Text, o.ABI)
	if err != nil {
		return err
	}
	if p.net, err = library.Init(nccl.Config{}); err != nil {
		return err
	}
	return p.listDevices(r)
}

func (p *servant) listDevices(r *reply) error {
	count, err := p.net.Devices()
	for device := range count {
		properties, err := p.net.Properties(device)
		if err != nil {
			return err
		}
		r.Devices = append(r.Devices, properties.Name)
	}
	return err
}

func (p *servant) add(end *puppetEnd) int {
	p.ends = append(p.ends, end)
	return len(p.ends) - 1
}

func (p *servant) listen(o order, r *reply) error {
	memory, err := nccl.Alloc(nccl.HandleSize)
	if err != nil {
		return err
	}
	defer func() { _ = memory.Free() }()
	handle := (*nccl.Handle)(memory.Bytes())
	if o.ReadOnly {
		if err := unix.Mprotect(memory.Bytes(), unix.PROT_READ); err != nil {
			return err
		}
	}
	listener, err := p.net.Listen(o.Device, handle)
	if err == nil {
		r.ID, r.Handle = p.add(&puppetEnd{listener: listener}), *handle
	}
	return err
}
