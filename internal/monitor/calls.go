package monitor

// What NCCL's profiler interface has told of one process's communicators. Times are ages at
// the moment of the snapshot, or durations, so that no two hosts need agree on the time.

// Communicator is one rank's record of one of NCCL's communicators.
type Communicator struct {
	// ID is the same on every rank. It is the hash in NCCL's logs, in hexadecimal.
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	Size int    `json:"size"`
	Rank int    `json:"rank"`
	// Hosts is how many hosts NCCL counts in the communicator.
	Hosts int `json:"hosts,omitempty"`

	// Called counts the collectives of all kinds. Digest sums up the operation, count,
	// type and root of each, in order. Ranks that made the same calls agree on both.
	Called uint64 `json:"called"`
	Digest uint32 `json:"digest,omitempty"`
	// Finished is the number of the last collective that the GPU is known to have finished.
	Finished uint64 `json:"finished,omitempty"`
	// Calls are the latest collectives, oldest first, with no gap up to Called.
	Calls []Call `json:"calls,omitempty"`
	// Exchanges count the sends and receives, in the order of the peers.
	Exchanges []Exchange `json:"exchanges,omitempty"`
	// Entered is a call that the rank has made and that NCCL has not yet launched, as it is
	// still connecting. It is in none of the counts above. All but its age may be unknown.
	// NCCL does not tell the peer of a send or a receive so early, and Peer is then -1.
	Entered *Call `json:"entered,omitempty"`
	// HidesEntry is true where NCCL shows no call before its launch, so that Entered may be missing.
	HidesEntry bool `json:"hidesEntry,omitempty"`
	// Incomplete is true once NCCL hides some of this rank's calls, such as the replays of a CUDA graph that needs
	// no network here. If it is true on any rank, the communicator's counts may differ in a healthy job.
	Incomplete bool `json:"incomplete,omitempty"`
	// Busy is the seconds for which NCCL's proxy thread has had network operations open and has finished none.
	// Idle says that it has none open. Neither is set where that is not known, or where the rank has never had one.
	Busy float64 `json:"busy,omitempty"`
	Idle bool    `json:"idle,omitempty"`
	// Closed marks the last record of a communicator that was destroyed or aborted.
	Closed bool `json:"closed,omitempty"`

	// Samples are the latest collectives that were timed on the GPU, oldest first.
	// All ranks time the same ones.
	Samples []Sample `json:"samples,omitempty"`
	// Sampled counts all timed collectives, and SampledSeconds sums their times.
	Sampled        uint64  `json:"sampled,omitempty"`
	SampledSeconds float64 `json:"sampledSeconds,omitempty"`
}

// The operations of calls between two ranks. A collective has NCCL's name, such as AllReduce.
const (
	OpSend    = "Send"
	OpReceive = "Recv"
)

// Call is one call to NCCL.
type Call struct {
	// Number counts from 1: a communicator's collectives, or the sends to or receives from one peer.
	Number uint64 `json:"n,omitempty"`
	Op     string `json:"op,omitempty"`
	// Count is in elements of Type, such as float32. NCCL counts AllGather and Broadcast in int8.
	Count uint64 `json:"count,omitempty"`
	Type  string `json:"type,omitempty"`
	// Peer is the other rank of a send or a receive, or a collective's root if it has one.
	Peer int `json:"peer,omitempty"`
	// Age is the seconds since the call.
	Age float64 `json:"age"`
	// Order places the call among those on all of the process's communicators. The calls of one group share it.
	// A graph's replay has none, as NCCL shows those of different communicators in any order.
	Order uint64   `json:"order,omitempty"`
	GPU   Progress `json:"gpu,omitempty"`
}

// Progress is how far the GPU is with a call. It is empty if kernel events were off for that call.
type Progress string

// The steps of a call on the GPU.
const (
	Queued Progress = "queued"
	Begun  Progress = "begun"
	Ended  Progress = "ended"
)

// Exchange stands for the ranks from First to Last. Each has had as many sends and as many
// receives as the others, so that an all-to-all takes one entry.
type Exchange struct {
	First int `json:"first"`
	Last  int `json:"last"`
	// Send and Receive are the latest of their kind, or zero. Their numbers are the counts for each peer.
	Send    Call `json:"send,omitzero"`
	Receive Call `json:"receive,omitzero"`
}

// Sample is how long one collective took on the GPU. The rank that came last has the shortest time.
type Sample struct {
	Number  uint64  `json:"n"`
	Seconds float64 `json:"seconds"`
	// Age is the seconds since the call.
	Age float64 `json:"age"`
	// Rooted marks a collective with a root. Ranks leave it at different moments, so its times say nothing of their arrivals.
	Rooted bool `json:"rooted,omitempty"`
}

// IsExchange reports whether the call is a send or a receive.
func (c Call) IsExchange() bool { return c.Op == OpSend || c.Op == OpReceive }

// isAfter is true beside no call at all.
func (c Call) isAfter(other Call) bool {
	switch {
	case c == Call{} || other == Call{}:
		return c != Call{}
	case c.Order == other.Order || c.Order == 0 || other.Order == 0:
		return c.Age < other.Age
	}
	return c.Order > other.Order
}

// LastCall returns the latest call of any kind, or zero.
func (c *Communicator) LastCall() (last Call) {
	if c.Entered != nil {
		return *c.Entered
	}
	if len(c.Calls) > 0 {
		last = c.Calls[len(c.Calls)-1]
	}
	for _, e := range c.Exchanges {
		for _, call := range [...]Call{e.Send, e.Receive} {
			if call.isAfter(last) {
				last = call
			}
		}
	}
	return last
}

// LastCall returns the process's latest call and the ID of its communicator, which is empty if there was none.
func (s *Snapshot) LastCall() (last Call, communicator string) {
	for i := range s.Communicators {
		if call := s.Communicators[i].LastCall(); call.isAfter(last) {
			last, communicator = call, s.Communicators[i].ID
		}
	}
	return last, communicator
}
