package plugin

// What goes to the event log alone. None of these waits for the disk.

import "weft/internal/monitor"

// eventLog is nil if none is asked for.
func (m *monitoring) eventLog() *monitor.EventLog {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.events
}

// recordVerdict is for every rank that hears of a verdict. The rank's last calls follow it in the log.
func (m *monitoring) recordVerdict(v monitor.Verdict) {
	if events := m.eventLog(); events != nil {
		events.RecordVerdict(v)
	}
}

// recordResumed says that the waits of all verdicts so far have ended.
func (m *monitoring) recordResumed(line string) {
	if events := m.eventLog(); events != nil {
		events.Record(monitor.KindResumed, line)
	}
}

// recordClose keeps a communicator's last calls, if the process has logged anything.
func (m *monitoring) recordClose(final monitor.Communicator) {
	if events := m.eventLog(); events != nil {
		events.RecordClose(final)
	}
}
