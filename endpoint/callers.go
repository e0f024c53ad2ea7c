package endpoint

// Each of NCCL's communicators has a thread that connects, and another that moves its data. On
// a NIC that does the work itself, each such pair gets a lane, so that none waits for another's lock.

import (
	"sync"

	"golang.org/x/sys/unix"

	"weft/endpoint/internal/poll"
)

// callerLanes is how many threads get a lane to themselves. Each lane pins memory.
const callerLanes = 4

// callers remembers the lane of each thread that has made a comm.
type callers struct {
	mu    sync.Mutex
	lanes map[int]int // by thread ID
}

// lane returns the number of the calling thread's lane.
func (c *callers) lane() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lanes == nil {
		c.lanes = map[int]int{}
	}
	thread := unix.Gettid()
	if _, known := c.lanes[thread]; !known {
		c.lanes[thread] = poll.CallerLane - len(c.lanes)%callerLanes
	}
	return c.lanes[thread]
}

// nextCallerLane returns the lane that takes the paths for which one has no room.
func nextCallerLane(full int) int { return full - callerLanes }

func (c *comm) callerLaneOn(r *rail) int {
	if r.Info.Firmware && !r.Info.OneCaller {
		return c.callerLane
	}
	return poll.CallerLane
}

// lane returns the lane of this number. Where a thread's own cannot be opened, as at the limit
// of locked memory, the thread shares the first.
func (r *rail) lane(number int) (*poll.Lane, error) {
	lane, err := r.lanes.Lane(number)
	if lane == nil && number < poll.CallerLane && number > nextCallerLane(poll.CallerLane) {
		return r.lanes.Lane(poll.CallerLane)
	}
	return lane, err
}
