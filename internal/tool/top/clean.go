package top

import (
	"fmt"

	"weft/internal/log"
	"weft/internal/monitor"
)

const (
	maxName    = 160
	maxSeconds = 1e9
)

// Clean makes a snapshot from a socket or a file safe to print.
func Clean(s *monitor.Snapshot) error {
	if s.Format != monitor.Format {
		return fmt.Errorf("its snapshot has format %d, and this weft reads format %d", s.Format, monitor.Format)
	}
	if s.State != monitor.Running && s.State != monitor.Stopped {
		s.State = monitor.Silent
	}
	s.Process, s.Problem = s.Process.Clean(), log.Excerpt(s.Problem, monitor.MaxNotice)
	cleanNames(&s.Copy, &s.Release)
	for i := range s.Rails {
		rail := &s.Rails[i]
		cleanNames(&rail.Name)
		for j := range rail.FailedRoutes {
			cleanNames(&rail.FailedRoutes[j])
		}
		for j := range rail.SlowRoutes {
			cleanNames(&rail.SlowRoutes[j])
		}
	}
	for i := range s.Flows {
		flow := &s.Flows[i]
		flow.Peer = flow.Peer.Clean()
		cleanNames(&flow.Rail)
	}
	for i := range s.Waits {
		wait := &s.Waits[i]
		wait.Peer, wait.Seconds = wait.Peer.Clean(), min(max(wait.Seconds, 0), maxSeconds)
		cleanNames(&wait.Via, (*string)(&wait.Need))
	}
	s.Recent = s.Recent[max(len(s.Recent)-monitor.MaxRecent, 0):]
	for i := range s.Recent {
		notice := &s.Recent[i]
		notice.Message = log.Excerpt(notice.Message, monitor.MaxNotice)
		cleanNames(&notice.Kind)
	}
	return nil
}

func cleanNames(names ...*string) {
	for _, name := range names {
		*name = log.Excerpt(*name, maxName)
	}
}
