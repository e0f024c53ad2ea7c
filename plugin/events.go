package plugin

// What goes to the event log alone. None of these waits for the disk.

import "weft/internal/monitor"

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
