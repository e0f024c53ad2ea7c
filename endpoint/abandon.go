package endpoint

import "weft/internal/wire"

// Abandon ends the connection that Connect was making with handle, if any.
func (e *Engine) Abandon(raw *[wire.HandleSize]byte) error {
	handle, err := wire.DecodeHandle(raw)
	if err != nil {
		return err
	}
	if s := e.resume(handle.Listener); s != nil {
		e.conclude(handle.Listener)
		s.leave()
	}
	return nil
}
