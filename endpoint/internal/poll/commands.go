package poll

// A firmware command takes hundreds of microseconds, or a minute on a NIC that is failing.
// So the lock of a transport.LockSharer is released for each call that makes or closes something.

import "weft/endpoint/transport"

// Go runs work that NCCL's threads must not wait for. A simulation does it at once.
func (t *Threads) Go(work func()) {
	if t.Manual {
		work()
	} else {
		t.Guard.Go(work)
	}
}

func (l *Lane) shareLock() {
	l.settled.L = &l.mu
	if sharer, shares := l.backend.(transport.LockSharer); shares {
		l.sharesLock = true
		sharer.ShareLock(&l.mu)
	}
}

// commandLocked runs a call into the back end. It may unlock the lane meanwhile.
func (l *Lane) commandLocked(call func()) {
	if l.sharesLock {
		l.commands++
		l.mu.Unlock()
		defer l.endCommandLocked()
		defer l.mu.Lock()
	}
	call()
}

func (l *Lane) endCommandLocked() {
	l.commands--
	l.settled.Broadcast()
}

// awaitCommandsLocked returns when no thread is in the back end with the lane unlocked.
func (l *Lane) awaitCommandsLocked() {
	for l.commands > 0 {
		l.settled.Wait()
	}
}

// CloseLocked closes the back end, which is a fence. It may unlock the lane meanwhile, so the
// caller holds no other lock, and is not in HandleEvent or Pump.
func (c *Conn) CloseLocked() error {
	c.closed, c.closing = true, true
	return c.fenceLocked()
}

// CloseSoonLocked is CloseLocked for a caller that must not wait. It calls done with the
// lane locked, perhaps before it returns.
func (c *Conn) CloseSoonLocked(done func(error)) {
	l := c.lane
	if c.closed, c.closing = true, true; !l.sharesLock {
		done(c.fenceLocked())
		return
	}
	l.commands++
	l.threads.Guard.Go(func() {
		l.locked(func() {
			defer l.endCommandLocked()
			done(c.fenceLocked())
		})
	})
}

func (c *Conn) fenceLocked() (err error) {
	defer func() {
		c.closing = false
		delete(c.lane.conns, c.id)
	}()
	c.lane.commandLocked(func() { err = c.backend.Close() })
	return err
}

// AwaitCloseLocked returns when no other thread is closing c. It may unlock the lane meanwhile.
func (c *Conn) AwaitCloseLocked() {
	for c.closing {
		c.lane.settled.Wait()
	}
}

// IsClosingLocked reports whether another thread is closing c.
func (c *Conn) IsClosingLocked() bool { return c.closing }
