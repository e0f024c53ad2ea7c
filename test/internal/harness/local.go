package harness

import "weft/internal/tool/nccl"

// LocalEnd is one end of a connection in this process, from handle or listener to close.
type LocalEnd struct {
	net      *nccl.Net
	device   int
	handle   *nccl.Handle
	listener *nccl.ListenComm
	send     *nccl.SendComm
	recv     *nccl.RecvComm
}

// ListenLocal returns a receiving end, and fills the handle.
func ListenLocal(net *nccl.Net, device int, handle *nccl.Handle) (*LocalEnd, error) {
	listener, err := net.Listen(device, handle)
	return &LocalEnd{listener: listener}, err
}

// DialLocal returns a sending end, which has not called connect yet.
func DialLocal(net *nccl.Net, device int, handle nccl.Handle) *LocalEnd {
	e := &LocalEnd{net: net, device: device, handle: nccl.NewHandle()}
	*e.handle = handle
	return e
}

// Connect calls connect or accept once, unless the comm is there, and reports whether it is.
func (e *LocalEnd) Connect() (connected bool, err error) {
	switch {
	case e.send != nil || e.recv != nil:
	case e.listener == nil:
		e.send, err = e.net.Connect(e.device, e.handle)
	default:
		if e.recv, err = e.listener.Accept(); e.recv != nil {
			err = e.listener.Close()
		}
	}
	return e.send != nil || e.recv != nil, err
}

// Comm returns the comm of a connected end.
func (e *LocalEnd) Comm() *nccl.Comm {
	if e.send != nil {
		return &e.send.Comm
	}
	return &e.recv.Comm
}

func (e *LocalEnd) post(buffer nccl.Buffer) (nccl.Request, error) {
	if e.send != nil {
		return e.send.Isend(buffer)
	}
	return e.recv.Irecv(buffer)
}

// Close closes the comm or the listener.
func (e *LocalEnd) Close() error {
	if e.handle != nil {
		defer e.handle.Free()
	}
	switch {
	case e.send != nil:
		return e.send.Close()
	case e.recv != nil:
		return e.recv.Close()
	case e.listener != nil:
		return e.listener.Close()
	}
	return nil
}

// LocalMessage is a send or a receive of a LocalEnd.
type LocalMessage struct {
	Buffer nccl.Buffer

	request nccl.Request
	done    bool
	size    [1]int
}

// Posted reports whether the plugin has taken the message.
func (m *LocalMessage) Posted() bool { return m.request.Posted() }

// Advance posts the message or tests it, unless it is done, and reports whether it is.
func (e *LocalEnd) Advance(m *LocalMessage) (done bool, err error) {
	if !m.request.Posted() {
		m.request, err = e.post(m.Buffer)
	} else if !m.done {
		m.done, err = m.request.Test(m.size[:])
	}
	return m.done, err
}
