package route

// A transfer that is stuck always leaves something with the sender: a copy, or a
// send. So the sender alone looks for paths that have gone silent. It probes
// such a path, and pings the peer over the control channel. Only if the ping is
// answered and the probe is not, is the path at fault.

import (
	"fmt"
	"time"
)

const (
	// probeTimeout outlasts two of TCP's retransmissions.
	probeTimeout = 750 * time.Millisecond
	// wakeTimeout is for a peer that was stopped to work off its backlog.
	wakeTimeout = 375 * time.Millisecond
	// maxBackoffShift bounds the doubling of both, on a path that may only be slow.
	maxBackoffShift = 4
)

type silence struct {
	pinged, ponged bool
	sincePong      time.Duration
	// backoffShift counts the silences since a transfer last finished.
	backoffShift int
}

func (s *silence) restart() { *s = silence{backoffShift: s.backoffShift} }

func (s *silence) trust() { s.backoffShift = 0 }

// Heard notes that something has come by the path.
func (p *Path) Heard() { p.heard = true }

// WasHeard reports whether anything has since the last Listen.
func (p *Path) WasHeard() bool { return p.heard }

// Silence returns how long the path has been silent while it was awaited.
func (p *Path) Silence() time.Duration { return p.silence }

// Listen ages the silence of a path that is up, and reports whether to probe it now.
func (r *Router) Listen(h *Health, now time.Time, elapsed time.Duration, p *Path, awaited bool) (probe bool) {
	if p.heard {
		h.markHeard(p.Route.ID, r.config.Comm, now)
	}
	if p.heard || !awaited {
		p.heard, p.silence = false, 0
		return false
	}
	p.silence += elapsed
	return p.silence == elapsed
}

// CheckSilence follows Listen for every path, and takes the one that has been silent
// longest, or nil. It says whether to ping the peer, and returns an error if the
// path is at fault.
func (r *Router) CheckSilence(h *Health, now time.Time, elapsed time.Duration, p *Path) (ping bool, err error) {
	s := &r.silence
	switch {
	case p == nil || p.silence <= elapsed:
		s.restart()
	case !s.pinged:
		s.pinged = true
		return true, nil
	case s.ponged:
		timeout := probeTimeout << s.backoffShift
		if h.servesOthers(p.Route.ID, r.config.Comm, now) {
			// The link works, so this path more likely waits behind a backlog.
			timeout = probeTimeout << maxBackoffShift
		}
		if s.sincePong += elapsed; p.silence > timeout && s.sincePong >= wakeTimeout<<s.backoffShift {
			r.outage.charge(probeTimeout << s.backoffShift)
			s.backoffShift = min(s.backoffShift+1, maxBackoffShift)
			return false, fmt.Errorf("nothing came back for %v, though the peer's process answers. "+
				"Check the link and the switches between the hosts", p.silence-elapsed)
		}
	}
	return false, nil
}

// Pong takes the peer's answer to a ping.
func (r *Router) Pong() { r.silence.ponged = r.silence.pinged }
