package endpoint

import (
	"fmt"
	"slices"
	"time"

	"weft/endpoint/internal/route"
)

// The sender's bulk paths come and go as bulk.go decides.

func (s *SendComm) newBulkPathsLocked() (paths []*path) {
	if s.bulk.streams && !s.primaryIsUpLocked() {
		return nil // pathUpLocked asks again
	}
	for _, where := range s.bulk.takePlan() {
		isOpen := func(p *path) bool {
			return p.purpose == route.Bulk && p.state == up && where == placement{p.timing.Route, p.laneNumber}
		}
		if s.armLocked(slow); !slices.ContainsFunc(s.paths, isOpen) {
			paths = append(paths, s.newPathLocked(s.router.BulkPath(where.route, s.engine.now()), where.lane))
		}
	}
	return paths
}

// keepsBulkLocked reports whether the bulk paths come with the primary path, and stay. New
// queue pairs would take firmware commands in mid-run, and other ways through the fabric.
func (s *SendComm) keepsBulkLocked() bool { return s.primary != nil && s.primary.rail.Info.Firmware }

func (s *SendComm) ageBulkLocked() {
	if s.bulk.state != bulkDialed || s.keepsBulkLocked() {
		return
	}
	if !s.bulk.age(lengths[slow], s.flow.IsWriting()) {
		s.armLocked(slow)
		return
	}
	keepOne := s.bulk.streams
	for _, p := range s.paths {
		switch {
		case p.purpose != route.Bulk || p.state > up:
		case keepOne && p.state == up && !s.isLimitedLocked(p):
			if keepOne = false; p.leftToWorker() {
				s.bulk.addWorker()
			}
		default:
			p.dropLocked("")
		}
	}
}

// doWithoutLocked takes a bulk path that never came up, and reports whether the comm
// can carry on. A primary path that streams carries no pieces.
func (s *SendComm) doWithoutLocked(p *path, cause error) bool {
	if s.bulk.lose(cause) {
		s.router.ChargeDial(p.timing, s.engine.now())
		return false
	}
	s.routeLocked(func(health *route.Health, now time.Time) { s.router.BulkFailed(health, now, p.timing) })
	if s.router.AwayFromHome() {
		s.armLocked(slow)
	}
	return true
}

// warnOfShortfallLocked follows the arrival of a large send. Until then, a path
// that never came up may only be the first sign of a dead peer.
func (s *SendComm) warnOfShortfallLocked() {
	if cause := s.bulk.takeShortfall(); cause != nil && s.life.isOpen() {
		s.warn(fmt.Errorf("large messages will be slower: %w", cause))
	}
}
