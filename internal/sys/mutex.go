package sys

import "sync"

// SpinMutex guards what NCCL's thread shares with a worker. Neither holds it for
// longer than one copy of a small message, and a thread that went to sleep on it
// would take several times as long to wake.
type SpinMutex struct{ sync.Mutex }

// Lock spins before it sleeps.
func (m *SpinMutex) Lock() {
	const tries = 20_000 // some tens of microseconds
	for range tries {
		if m.TryLock() {
			return
		}
	}
	m.Mutex.Lock()
}
