// Package jobtest makes the snapshots of an invented job, for tests of what reads them.
package jobtest

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"time"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// Job is a set of processes, one for each rank.
type Job []*Rank

// Rank is one process, which records its calls as the profiler does.
type Rank struct {
	monitor.Snapshot
	// Now is the job's clock.
	Now *time.Duration
	// Calls counts the calls on all communicators.
	Calls uint64
}

// New returns a job whose ranks have no communicator yet.
func New(ranks, perHost int) (job Job) {
	now := new(time.Duration)
	for rank := range ranks {
		process := wire.Process{ID: fmt.Sprintf("%012x", rank), Host: fmt.Sprintf("node%02d", rank/perHost), PID: 4000 + rank, Rank: strconv.Itoa(rank)}
		job = append(job, &Rank{Snapshot: monitor.Snapshot{Format: monitor.Format, Process: process, State: monitor.Running}, Now: now})
	}
	return job
}

// Only returns some of the ranks.
func (j Job) Only(indexes ...int) (some Job) {
	for _, i := range indexes {
		some = append(some, j[i])
	}
	return some
}

// Except returns all other ranks.
func (j Job) Except(indexes ...int) Job {
	left := j.Only(indexes...)
	return slices.DeleteFunc(slices.Clone(j), func(r *Rank) bool { return slices.Contains(left, r) })
}

// Open makes a communicator of these ranks.
func (j Job) Open(id string) Job {
	hosts := map[string]bool{}
	for _, r := range j {
		hosts[r.Process.Host] = true
	}
	for rank, r := range j {
		r.Communicators = append(r.Communicators, monitor.Communicator{ID: id, Size: len(j), Rank: rank, Hosts: len(hosts)})
	}
	return j
}

// Each changes every rank's record of a communicator.
func (j Job) Each(id string, change func(*monitor.Communicator)) Job {
	for _, r := range j {
		change(r.In(id))
	}
	return j
}

// Call has each rank call a collective of 1,024 floats.
func (j Job) Call(id, op string) Job {
	return j.CallWith(id, monitor.Call{Op: op, Count: 1024, Type: "float32"})
}

// CallWith has each rank make a call. Sends and receives must come in the order of their peers.
func (j Job) CallWith(id string, call monitor.Call) Job {
	for _, r := range j {
		c := r.In(id)
		r.Calls++
		call.Order, call.Age, c.Entered = r.Calls, -r.Now.Seconds(), nil
		if !call.IsExchange() {
			c.Called++
			call.Number = c.Called
			c.Calls = append(c.Calls, call)
			c.Digest = crc32.Update(c.Digest, crc32.IEEETable, fmt.Append(nil, call.Op, call.Count, call.Type, call.Peer))
			continue
		}
		at := slices.IndexFunc(c.Exchanges, func(e monitor.Exchange) bool { return e.First == call.Peer })
		if at < 0 {
			at, c.Exchanges = len(c.Exchanges), append(c.Exchanges, monitor.Exchange{First: call.Peer, Last: call.Peer})
		}
		latest := &c.Exchanges[at].Receive
		if call.Op == monitor.OpSend {
			latest = &c.Exchanges[at].Send
		}
		call.Number = latest.Number + 1
		*latest = call
	}
	return j
}

// Enter has each rank begin a call, and stay connecting.
func (j Job) Enter(id string, call monitor.Call) Job {
	for _, r := range j {
		r.Calls++
		call.Order, call.Age = r.Calls, -r.Now.Seconds()
		r.In(id).Entered = new(call)
	}
	return j
}

// Wait moves the clock.
func (j Job) Wait(span time.Duration) Job {
	*j[0].Now += span
	return j
}

// Snapshots returns the state of each rank.
func (j Job) Snapshots() (all []monitor.Snapshot) {
	for _, r := range j {
		all = append(all, r.Take())
	}
	return all
}

// In returns the rank's record of a communicator. Its calls hold their times, negated, in place of their ages.
func (r *Rank) In(id string) *monitor.Communicator {
	return &r.Communicators[slices.IndexFunc(r.Communicators, func(c monitor.Communicator) bool { return c.ID == id })]
}

// Take returns the rank's state.
func (r *Rank) Take() monitor.Snapshot {
	s := r.Snapshot
	s.Communicators = slices.Clone(s.Communicators)
	for i, c := range s.Communicators {
		s.Communicators[i] = c.Later(r.Now.Seconds())
	}
	return s
}
