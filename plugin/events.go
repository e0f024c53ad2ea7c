package plugin

// What goes to the event log alone. None of these waits for the disk.

import (
	"errors"

	"weft/endpoint"
	"weft/internal/control"
	"weft/internal/monitor"
)

// connectionOf takes a zero error for one that is no connection's.
func connectionOf(failed endpoint.CommError) monitor.Connection {
	c := monitor.Connection{Peer: failed.Peer}
	switch {
	case errors.Is(failed, control.ErrGone), errors.Is(failed, endpoint.ErrPeerClosed):
		c.PeerState = monitor.PeerEnded
	case errors.Is(failed, control.ErrSilent):
		c.PeerState = monitor.PeerSilent
	case errors.Is(failed, endpoint.ErrPeerFailed):
		c.PeerState = monitor.PeerFailed
	}
	return c
}

// eventLog is nil if none is asked for.
func (m *monitoring) eventLog() *monitor.EventLog {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.events
}

// recordClose keeps a communicator's last calls, if the process has logged anything.
func (m *monitoring) recordClose(final monitor.Communicator) {
	if events := m.eventLog(); events != nil {
		events.RecordClose(final)
	}
}
