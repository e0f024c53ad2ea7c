package endpoint

// The sender's side of a comm's conversation: it dials the paths.

import (
	"net/netip"
	"time"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/poll"
	"weft/endpoint/internal/route"
	"weft/endpoint/transport"
	"weft/internal/wire"
)

func (s *SendComm) handleControl(message *wire.Message) (err error) {
	switch {
	case message.Opened != nil:
		s.locked(func() { err = s.handleOpenedLocked(message.Opened) })
		s.dialPrimary(0)
	case message.Answer != nil:
		return s.handleAnswer(message.Answer)
	case message.Drop != nil:
		s.handleDrop(message.Drop)
	case message.Trouble != nil:
		s.locked(func() { s.handleTroubleLocked(message.Trouble) })
	case message.Resume != nil:
		return s.handleResume(message.Resume)
	case message.Rails != nil:
		s.locked(func() { err = s.handleRailsLocked(message.Rails) })
	case message.Pong:
		s.locked(func() {
			if s.router != nil {
				s.router.Pong()
			}
		})
	}
	return err
}

func (s *SendComm) handleOpenedLocked(theirs *wire.Terms) error {
	if s.router != nil || s.protocols.Refusal != nil {
		return wire.ProtocolErrorf("it opened the connection twice, or after a refusal")
	}
	smallLimit, err := s.agreeLocked(theirs)
	if err != nil || !s.life.isOpen() {
		return err
	}
	d, config := s.device, &s.engine.config
	s.flow = flow.NewSender(flow.SenderConfig{
		SmallLimit: smallLimit, Pool: d.rails[0].pool,
		Cork:   d.info().SyscallPerPost && s.primaryLane == poll.CallerLane,
		Stream: d.streamsWith(theirs) && !theirs.Grouped, Budget: s.engine.budgetOf(s.peer),
	})
	sameHost := theirs.Site == config.Site
	if theirs.Site == 0 || config.Site == 0 {
		sameHost = s.peer.Host == config.Host
	}
	s.router = route.NewRouter(route.Config{
		Host: config.Host, Peer: s.peer, SameHost: sameHost, Comm: s.number,
		Links: each(s.rails, func(r *rail) *route.Link { return &r.link }), DeviceRails: len(d.rails),
		PeerRails: theirs.Rails, PeerDeviceRails: theirs.DeviceRails, Failover: s.failover,
		ConnectTimeout: config.ConnectTimeout, OutageTimeout: config.OutageTimeout, SilenceTimeout: config.SilenceTimeout,
		ResolveWait: d.info().ResolveWait,
		Describe:    func(local int) wire.Rail { return s.rails[local].describe() },
		Egress:      func(local int, to netip.Addr) transport.Egress { return s.rails[local].egress(to) },
		Unfit:       func(local int) error { return s.whyUnfitLocked(s.rails[local]) },
	})
	s.bulk = bulk{mostWorkers: min(config.Workers, theirs.Workers)}
	return nil
}

// routeLocked lends the engine's knowledge of routes to a call into the router,
// and then passes on what the router has to say.
func (s *SendComm) routeLocked(call func(health *route.Health, now time.Time)) {
	e := s.engine
	e.withHealth(func(health *route.Health) { call(health, e.now()) })
	if s.router.TakePing() {
		s.conversation.Send(wire.Message{Ping: true})
	}
	for _, report := range s.router.TakeReports() {
		if s.log(report.Level, report.Line); report.Alert != "" {
			e.config.Alert.Alertf(report.Level, report.Cause, "%s", report.Alert)
		}
	}
}

// dialPrimary dials the primary path, or probes for a route, if the router wants that now.
func (s *SendComm) dialPrimary(elapsed time.Duration) {
	var toDial []*path
	s.locked(func() {
		if s.router == nil || !s.router.Pausing() || !s.life.isOpen() {
			return
		}
		var primary *route.Path
		var probes []*route.Path
		var err error
		s.routeLocked(func(health *route.Health, now time.Time) {
			primary, probes, err = s.router.NextDial(health, now, elapsed)
		})
		switch {
		case err != nil:
			s.failLocked(err)
			return
		case primary == nil:
			s.armLocked(fast)
		default:
			rail := s.rails[primary.Route.Local]
			s.bulk.planOver(&rail.Info, s.router.BulkRoutes())
			toDial = append(toDial, s.newPathLocked(primary, s.primaryLaneOn(rail)))
		}
		toDial = append(toDial, s.newProbesLocked(probes)...)
	})
	for _, p := range toDial {
		s.dial(p)
	}
}

func (s *SendComm) newProbesLocked(probes []*route.Path) (paths []*path) {
	for _, probe := range probes {
		paths = append(paths, s.newPathLocked(probe, poll.CallerLane))
	}
	return paths
}

func (s *SendComm) linkUpLocked(r *rail) {
	if s.router != nil {
		s.routeLocked(func(health *route.Health, now time.Time) { s.router.LinkUp(health, now, &r.link) })
		s.armLocked(slow)
	}
}

func (s *SendComm) handleRailsLocked(rails []wire.Rail) (err error) {
	if s.router != nil {
		s.routeLocked(func(health *route.Health, now time.Time) { err = s.router.PeerRails(health, now, rails) })
		s.armLocked(slow)
	}
	return err
}

// newPathLocked returns a path to dial, once the comm is unlocked.
func (s *SendComm) newPathLocked(timing *route.Path, lane int) *path {
	s.lastPath++
	return &path{
		comm: &s.comm, rail: s.rails[timing.Route.Local], laneNumber: lane, number: s.lastPath, purpose: timing.Purpose,
		byStandby: timing.Route.Standbys > 0, address: "over " + timing.Route.String(), timing: timing, epoch: s.router.Epoch(),
	}
}

// dial does not wait for a NIC's firmware, as the timers serve the comms of other NICs too.
func (s *SendComm) dial(p *path) {
	if p.rail.Info.Firmware {
		s.engine.threads.Go(func() { s.dialNow(p) })
	} else {
		s.dialNow(p)
	}
}

func (s *SendComm) dialNow(p *path) {
	offer, err := p.open()
	var outdated bool
	s.locked(func() {
		if outdated = p.epoch != s.router.Epoch() || !s.life.isOpen(); outdated {
			return
		}
		if p.purpose == route.Primary {
			s.primary = p
		}
		if err != nil {
			p.failLocked(err)
			return
		}
		s.conversation.Send(wire.Message{Dial: &wire.Dial{
			Epoch: p.epoch, Path: p.number, Primary: p.purpose == route.Primary, Probe: p.purpose == route.Probe,
			Rail: uint8(p.timing.Route.Remote), Standby: p.byStandby, Worker: uint8(p.laneNumber), Offer: offer, Timeout: p.timing.Timeout,
			From: p.rail.Info.Name, Whole: p.purpose == route.Primary && len(s.bulk.plan) == 0 && !s.flow.KeepsSmall(),
		}})
	})
	if outdated && err == nil {
		s.warn(p.close())
	}
}

func (s *SendComm) handleAnswer(answer *wire.Answer) error {
	if answer.Target >= wire.MaxRails {
		return wire.ProtocolErrorf("a path to rail %d", answer.Target)
	}
	var p *path
	s.locked(func() {
		if p = s.pathLocked(answer.Path); p == nil || p.answered || p.state != dialing {
			p = nil
			return
		}
		p.answered, p.target = true, int(answer.Target)
		s.routeLocked(func(health *route.Health, now time.Time) { s.router.Answered(health, now, p.timing) })
		s.armLocked(slow)
	})
	if p != nil {
		p.connect(answer.Offer, func() {})
	}
	return nil
}

// handleDrop closes a path whose other end is gone.
func (s *SendComm) handleDrop(drop *wire.Drop) {
	var p *path
	var dropped bool
	s.locked(func() {
		if p = s.pathLocked(drop.Path); p != nil {
			var ruledOut error
			cause := s.reportedLocked(p, drop)
			if drop.Permanent && p.byStandby {
				ruledOut = cause
			}
			p.loseLocked(cause, ruledOut)
			dropped = p.state == dropping
		}
	})
	if dropped {
		s.warn(p.close())
	}
}

func (s *SendComm) pathUpLocked(p *path) {
	p.comeUpLocked()
	s.routeLocked(func(health *route.Health, now time.Time) { s.router.Up(health, now, p.timing) })
	switch {
	case p.purpose == route.Probe:
		p.dropLocked("")
		s.armLocked(slow) // for the failback
	case p.leftToWorker():
		s.bulk.addWorker()
	case p.purpose == route.Primary:
		if s.flow.WriteEmptyPieces(p.rail.Info.GrantsAll()); !s.flow.InTransit() {
			s.router.Progress()
		}
		if s.keepsBulkLocked() || s.bulk.streams && s.flow.IsWriting() {
			s.bulk.want()
			s.armLocked(fast)
		}
		if s.armLocked(slow); p.meter != nil {
			s.fitLinkLocked(p.meter.Stats(), 0)
		}
	}
	s.allowOutrunLocked()
}
