package flow

// NoteProgress takes word that bytes of a piece have reached the peer's host. On a slow
// link that comes long before the piece completes.
func (s *Sender) NoteProgress() {
	if oldest := s.oldestGranted(); oldest != nil {
		oldest.stalled = 0
	}
}
