package harness

// ResetAllConnections resets the rank's TCP connections at both ends, those of the control channel too.
func (r *Rank) ResetAllConnections() { r.must(request{Op: opResetAll}) }
