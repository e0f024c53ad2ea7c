package ib

// With enhanced connection establishment the sender offers options, the receiver
// answers with those that both have, and the sender adopts the answer. An end
// that cannot take part offers none, and then the other sets none either.

import "weft/ib/verbs"

// probeECE returns the options to offer. Some drivers answer the query and
// refuse the set, which must be known before a peer has acted on an offer.
func (l *lane) probeECE() verbs.ECE {
	if !l.rail.settings.ECE {
		return verbs.ECE{}
	}
	trial, err := l.newPair(0, 1, 0, 0)
	if err != nil {
		return verbs.ECE{}
	}
	defer trial.Close()
	ece, err := trial.raw.ECE()
	if err != nil {
		return verbs.ECE{}
	}
	if err := trial.raw.SetECE(ece); err != nil {
		l.rail.logNoECE(err)
		return verbs.ECE{}
	}
	return ece
}

// adoptECE sets the peer's options, and reports whether it did.
func (p *path) adoptECE() bool {
	if p.local.ECE == (verbs.ECE{}) || p.remote.ECE == (verbs.ECE{}) {
		return false
	}
	err := p.raw.SetECE(p.remote.ECE)
	if err != nil {
		p.lane.rail.logNoECE(err)
	}
	return err == nil
}

// agreedECE returns the receiver's answer.
func (p *path) agreedECE(adopted bool) verbs.ECE {
	if adopted {
		if ece, err := p.raw.ECE(); err == nil {
			return ece
		}
	}
	return verbs.ECE{}
}

func (r *rail) logNoECE(cause error) {
	if !r.loggedECE.Swap(true) {
		r.log.Infof("%s connects without enhanced connection establishment: %v", r.label, cause)
	}
}
