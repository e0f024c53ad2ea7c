package monitor

import (
	"fmt"
	"slices"

	"weft/internal/log"
)

const (
	maxName    = 160
	maxSeconds = 1e9
	maxRanks   = 1 << 20
)

// Clean makes a snapshot from a socket or a file safe to print.
func (s *Snapshot) Clean() error {
	if s.Format != Format {
		return fmt.Errorf("its snapshot has format %d, and this weft reads format %d", s.Format, Format)
	}
	if !slices.Contains([]State{Running, Stopped, Exited, Died}, s.State) {
		s.State = Silent
	}
	s.Process, s.Problem = s.Process.Clean(), log.Excerpt(s.Problem, MaxNotice)
	cleanNames(&s.Copy, &s.Release, &s.Job)
	for i := range s.Rails {
		rail := &s.Rails[i]
		cleanNames(&rail.Name)
		rail.NIC.clean()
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
		wait.Peer, wait.Seconds = wait.Peer.Clean(), cleanSeconds(wait.Seconds)
		cleanNames(&wait.Via, (*string)(&wait.Need))
	}
	for i := range s.Links {
		s.Links[i].clean()
	}
	s.Communicators = slices.DeleteFunc(s.Communicators, func(c Communicator) bool { return c.Rank < 0 || c.Rank >= c.Size || c.Size > maxRanks })
	for i := range s.Communicators {
		s.Communicators[i].clean()
	}
	for i := range s.Verdicts {
		v := &s.Verdicts[i]
		v.Process, v.Chain, v.Summary = v.Process.Clean(), nil, log.Excerpt(v.Summary, MaxNotice)
		cleanNames((*string)(&v.Cause), &v.Call, &v.Job)
	}
	s.Recent = s.Recent[max(len(s.Recent)-MaxRecent, 0):]
	for i := range s.Recent {
		notice := &s.Recent[i]
		notice.Message = log.Excerpt(notice.Message, MaxNotice)
		cleanNames(&notice.Kind)
	}
	return nil
}

func cleanNames(names ...*string) {
	for _, name := range names {
		*name = log.Excerpt(*name, maxName)
	}
}

func (c *Communicator) clean() {
	cleanNames(&c.ID, &c.Name)
	c.Busy = cleanSeconds(c.Busy)
	for i := range c.Calls {
		c.Calls[i].clean()
	}
	for i := range c.Samples {
		c.Samples[i].Seconds, c.Samples[i].Age = cleanSeconds(c.Samples[i].Seconds), cleanSeconds(c.Samples[i].Age)
	}
	c.Exchanges = slices.DeleteFunc(c.Exchanges, func(e Exchange) bool { return e.First < 0 || e.First > e.Last || e.Last >= c.Size })
	for i := range c.Exchanges {
		c.Exchanges[i].Send.clean()
		c.Exchanges[i].Receive.clean()
	}
	if c.Entered != nil {
		c.Entered.clean()
	}
}

func (c *Call) clean() {
	cleanNames(&c.Op, &c.Type, (*string)(&c.GPU))
	c.Age = cleanSeconds(c.Age)
}

func cleanSeconds(seconds float64) float64 { return min(max(seconds, 0), maxSeconds) }
