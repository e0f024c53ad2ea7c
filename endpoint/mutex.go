package endpoint

import "sync"

// briefMutex guards what NCCL's thread shares with a worker. Neither holds it for
// longer than one copy of a small message, and a thread that went to sleep on it
// would take several times as long to wake.
type briefMutex struct{ sync.Mutex }

func (m *briefMutex) Lock() {
	const tries = 20_000 // some tens of microseconds
	for range tries {
		if m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}
