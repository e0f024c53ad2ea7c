package ib

// Error messages give the cause, the local port's state, and one
// next step. The engine adds the hosts, the route, and whether it ever worked.

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/fault"
)

// queueBytes is roughly what a driver pins for a work queue.
const queueBytes = 64 << 10

// explain describes a failed completion, of which only the statuses can be trusted.
func (p *pair) explain(c *verbs.Completion, gpu bool) error {
	r := p.lane.rail
	cause, step := "the NIC reported a failure", "See dmesg on both hosts"
	switch c.Status {
	case verbs.RetriesExhausted:
		retrying := r.settings.AckWait() * time.Duration(r.settings.RetryCount+1)
		cause = fmt.Sprintf("the peer's NIC did not answer in about %v of retries", retrying.Round(10*time.Millisecond))
		step = "See whether the peer's process lives; if it does, check the links between the hosts, or allow longer outages with NCCL_IB_TIMEOUT"
	case verbs.LocalProtection, verbs.LocalAccess:
		cause, step = "the NIC was refused access to local memory", "See dmesg for IOMMU faults, and whether memory was freed while registered"
		if gpu && !p.lane.gpuWorked {
			cause, step = "the NIC was refused access to GPU memory, at its first try", r.peerToPeerAdvice()
		}
	case verbs.RemoteAccess, verbs.RemoteOperation:
		cause = "the peer's NIC could not reach the memory that it had granted"
		step = "See the peer's log. If that is GPU memory, suspect PCI ACS or the IOMMU there, and confirm with NCCL_NET_GDR_LEVEL=0"
	case verbs.RemoteInvalid, verbs.LocalLength:
		cause, step = "a packet had a length that its receiver did not expect", "Check that no MTU has changed since the job began"
	case verbs.LocalOperation:
		cause, step = "the NIC could not send", "Check that "+r.link()+" is up and still has its address"
	case verbs.Flushed:
		cause, step = "the queue pair had been put in the error state", "See the peer's log, and dmesg on both hosts"
	}
	port, active := r.state()
	if !active {
		step = "Check the cable or switch port of " + r.link()
	}
	text := fmt.Sprintf("%s (status %d, vendor error %#x); %s", cause, c.Status, c.VendorError, port)
	if active && !p.worked && c.Status == verbs.RetriesExhausted {
		return errors.New(text) // the engine has the advice for a peer never reached
	}
	err := fmt.Errorf("%s. %s", text, step)
	switch c.Status {
	case verbs.LocalProtection, verbs.LocalAccess, verbs.RemoteAccess, verbs.RemoteOperation:
		return transport.Permanent(err)
	}
	return err
}

// state describes the port as the watcher saw it last. A query would wait for the firmware.
func (r *rail) state() (text string, active bool) {
	state := verbs.PortState(r.watcher.portState.Load())
	if state == unknownState {
		return "the local port cannot be queried", false
	}
	return "the local port is " + state.String(), state == verbs.PortActive
}

func (p *path) explainUnresolved(err error) error {
	cause := "the NIC refused the route"
	switch {
	case errors.Is(err, errClosed):
		return err
	case errors.Is(err, unix.ETIMEDOUT):
		cause = "nothing answers for the peer's address"
	case errors.Is(err, unix.ENETUNREACH), errors.Is(err, unix.EHOSTUNREACH):
		cause = p.lane.rail.link() + " has no route to the peer's address"
	}
	port, _ := p.lane.rail.state()
	return fmt.Errorf("%s (%w); %s", cause, err, port)
}

func (r *rail) explainNewPair(err error) error {
	if errors.Is(err, unix.EINVAL) && r.settings.PKeyIndex != 0 {
		return fault.Usage.Errorf("%w. Check NCCL_IB_PKEY=%d: it is an index into the partition table of %s, not a key", err, r.settings.PKeyIndex, r.label)
	}
	return explainLockLimit(err, queueBytes)
}

func eventCause(event verbs.EventType) string {
	switch event {
	case verbs.PairBadRequest:
		return "the NIC refused a malformed request from the peer"
	case verbs.PairBadAccess:
		return "the NIC could not place the peer's data in memory (for GPU memory, suspect PCI ACS or the IOMMU, and confirm with NCCL_NET_GDR_LEVEL=0)"
	case verbs.PairFailed:
		return "the NIC reported a fatal error on a queue pair"
	case verbs.CompletionQueueFailed:
		return "the NIC reported a fatal error on the completion queue"
	case verbs.SharedQueueFailed:
		return "the NIC reported a fatal error on the shared receive queue"
	}
	return "the NIC reported a fatal error of the whole device"
}
