package harness

// PullCable takes the link from one of a host's interfaces. Its address and routes stay.
func (s Switch) PullCable(h *Host, name string) {
	h.t.Helper()
	s.host.Run("ip", "link", "set", h.Name+"-"+name, "down")
}

// BlockPort has the switch forward nothing to or from an interface, which keeps its link.
func (s Switch) BlockPort(h *Host, name string) {
	h.t.Helper()
	s.host.Run("ip", "link", "set", h.Name+"-"+name, "nomaster")
}
