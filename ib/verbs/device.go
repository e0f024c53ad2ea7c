package verbs

// #include "binding.h"
import "C"

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Device is an open device and its protection domain.
type Device struct {
	Limits Limits

	context *C.struct_ibv_context
	domain  *C.struct_ibv_pd
}

// Limits are the largest queues that a device makes.
type Limits struct {
	Completions int
	// SharedReceives is zero on a device without shared receive queues.
	SharedReceives int
}

func openDevice(raw *C.struct_ibv_device) (*Device, error) {
	context, errno := C.weft_ibv_open_device(raw)
	if context == nil {
		return nil, refused("ibv_open_device", errno)
	}
	d := &Device{context: context}
	if err := d.setUp(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Device) setUp() (errno error) {
	var attributes C.struct_ibv_device_attr
	if err := check("ibv_query_device", C.weft_ibv_query_device(d.context, &attributes)); err != nil {
		return err
	}
	d.Limits = Limits{Completions: int(attributes.max_cqe)}
	if attributes.max_srq > 0 {
		d.Limits.SharedReceives = int(attributes.max_srq_wr)
	}
	if d.domain, errno = C.weft_ibv_alloc_pd(d.context); d.domain == nil {
		return refused("ibv_alloc_pd", errno)
	}
	return unix.SetNonblock(int(d.context.async_fd), true)
}

// Close comes after the close of all that was made on the device.
func (d *Device) Close() (err error) {
	if d.domain != nil {
		err = check("ibv_dealloc_pd", C.weft_ibv_dealloc_pd(d.domain))
	}
	return errors.Join(err, check("ibv_close_device", C.weft_ibv_close_device(d.context)))
}

// MTU is a packet size, in the library's encoding. Larger is larger.
type MTU uint8

// Valid reports whether the value encodes a size.
func (m MTU) Valid() bool { return m >= C.IBV_MTU_256 && m <= C.IBV_MTU_4096 }

// Bytes returns the size.
func (m MTU) Bytes() int { return 128 << m }

// PortState is a port's logical state.
type PortState uint8

// PortActive is the state in which a port carries traffic.
const PortActive PortState = C.IBV_PORT_ACTIVE

func (s PortState) String() string {
	switch s {
	case C.IBV_PORT_DOWN:
		return "DOWN"
	case C.IBV_PORT_INIT:
		return "INIT"
	case C.IBV_PORT_ARMED:
		return "ARMED"
	case C.IBV_PORT_ACTIVE:
		return "ACTIVE"
	}
	return fmt.Sprintf("in state %d", uint8(s))
}

// Port is what a port says of itself at one moment.
type Port struct {
	State PortState
	MTU   MTU
	LID   uint16
	// NeedsGRH asks for global addressing even within the subnet.
	NeedsGRH bool
}

// Port queries one of the device's ports.
func (d *Device) Port(number int) (Port, error) {
	var raw C.struct_weft_port
	err := check("ibv_query_port", C.weft_ibv_query_port(d.context, C.uint8_t(number), &raw))
	return Port{PortState(raw.state), MTU(raw.mtu), uint16(raw.lid), bool(raw.needs_grh)}, err
}
