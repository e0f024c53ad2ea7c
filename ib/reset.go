package ib

// After a reset, or when its driver is reloaded, a device reports a fatal event, and the kernel
// destroys all that was made on it. The rail's lanes fail and are closed. The rail then closes
// the device, opens it again once it is back, and registers its regions anew. To the engine
// that is the loss of a link, and its return.

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/ib/verbs"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
)

const (
	// fatalEventDelay is how long the event may come after the first command that fails.
	fatalEventDelay = 3 * time.Second
	// The pause between attempts to open the device doubles from the first to the last.
	firstReopenPause, lastReopenPause = 50 * time.Millisecond, 2 * time.Second
)

var (
	errDeviceFailed = errors.New("the NIC has failed or was reset, and is not back yet. See dmesg")
	errLanesOpen    = errors.New("its connections are still being closed")
	errNotBack      = errors.New("it is not in sysfs")
)

// device is one opening of the rail's device.
type device struct {
	*verbs.Device
	lanes atomic.Int32
	// failed is closed by fail, at the fatal event.
	failed chan struct{}
	fail   func()
	close  func() error
}

func newDevice(opened *verbs.Device) *device {
	d := &device{Device: opened, failed: make(chan struct{})}
	d.fail = sync.OnceFunc(func() { close(d.failed) })
	d.close = sync.OnceValue(func() error { return d.unlessFailed(opened.Close()) })
	return d
}

// unlessFailed hides the error of freeing something that the kernel has taken back.
func (d *device) unlessFailed(err error) error {
	if isClosed(d.failed) {
		return nil
	}
	return err
}

// isDeviceLost reports whether the device is out of use until it has been opened again.
func (r *rail) isDeviceLost() bool { return isClosed(r.device.failed) && r.settings.ReturnAsyncEvents }

// isOfReset reports whether a command failed because the kernel has taken the device away.
// The error alone does not show that: it may come while the NIC is still at work.
func (r *rail) isOfReset(err error) bool {
	if !errors.Is(err, unix.EIO) {
		return false
	}
	select {
	case <-r.device.failed:
	case <-r.halted:
	case <-time.After(fatalEventDelay):
	}
	return isClosed(r.device.failed)
}

// reopen replaces a device that has failed.
func (r *rail) reopen() error {
	r.opening.Lock()
	defer r.opening.Unlock()
	if r.device.lanes.Load() > 0 {
		return errLanesOpen
	}
	// Some drivers cannot finish a reset while the device is open.
	regions := r.listRegions()
	for _, g := range regions {
		_ = g.unpin()
	}
	_ = r.device.close()
	found, isBack := rdma.FindDevice(sysroot.Live, r.hardware)
	if !isBack {
		return errNotBack
	}
	opened, err := r.openDevice(found)
	if err != nil {
		return err
	}
	r.device = newDevice(opened)
	r.place.rename(found.Name)
	for _, g := range regions {
		if err := g.pin(); err != nil {
			r.device.fail()
			return fmt.Errorf("register %d bytes again: %w", len(g.memory.Bytes), err)
		}
	}
	return nil
}

// recoverDevice returns when the device is open again, or the rail has halted.
func (w *watcher) recoverDevice() {
	r, since := w.rail, time.Now()
	w.portState.Store(unknownState)
	w.warn("the NIC has failed or was reset. weft will open it again when it is back")
	var told bool
	for pause := firstReopenPause; ; pause = min(2*pause, lastReopenPause) {
		select {
		case <-r.halted:
			return
		case <-time.After(pause):
		}
		// By now the lanes have given their comms the true cause.
		w.reportLink(false)
		err := r.reopen()
		if err == nil {
			w.sleeper.Watch(r.device.EventDescriptor())
			w.caughtUp, w.link.stale = false, true
			w.warn(fmt.Sprintf("the NIC is open again, after %v", time.Since(since).Round(100*time.Millisecond)))
			return
		}
		if !told && pause == lastReopenPause && !errors.Is(err, errNotBack) {
			told = true
			w.warn(fmt.Sprintf("the NIC cannot be used again yet: %v", err))
		}
	}
}
