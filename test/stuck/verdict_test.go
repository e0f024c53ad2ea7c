//go:build slow

package stuck

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/wire"
	"weft/test/internal/collective"
	"weft/test/internal/harness"
)

const stallTimeout = 3 * time.Second

// job has one communicator of all its ranks, which have finished an AllGather.
type job struct {
	t     *testing.T
	ranks []*harness.Rank
	all   []*harness.Communicator
	ring  [][2]*harness.End
	lines []string
}

func rankSpec(rank int, env ...string) harness.RankSpec {
	return harness.RankSpec{Name: fmt.Sprint("rank ", rank), Env: append([]string{fmt.Sprint("RANK=", rank), "NCCL_WEFT_STALL_TIMEOUT=" + stallTimeout.String()}, env...)}
}

// aloneOnOneHost starts four ranks that use only the profiler.
func aloneOnOneHost(t *testing.T, env ...string) *job {
	j := &job{t: t}
	for rank := range 4 {
		j.ranks = append(j.ranks, rankSpec(rank, append(env, "NCCL_NET=Socket")...).Spawn(t))
	}
	return j.begin(1)
}

// onHosts starts ranks whose network is weft, and connects the last rank of each host to the first of the next.
func onHosts(t *testing.T, hosts, perHost int, env ...string) *job {
	j, first := &job{t: t}, harness.NewHost(t, "node0")
	network := first.NewSwitch()
	for i, host := 0, first; i < hosts; i++ {
		if i > 0 {
			host = first.Neighbour(fmt.Sprint("node", i))
		}
		network.Plug(host, "eth0", fmt.Sprintf("10.0.0.%d/24", i+1))
		for range perHost {
			spec := rankSpec(len(j.ranks), env...)
			spec.Host = host
			j.ranks = append(j.ranks, spec.Start(t))
		}
	}
	for i := 1; i <= hosts; i++ {
		send, receive := harness.Connect(t, j.ranks[i*perHost-1], j.ranks[i*perHost%len(j.ranks)])
		harness.Transfer(t, send, receive, 8, 1<<20)
		j.ring = append(j.ring, [2]*harness.End{send, receive})
	}
	// Peers that end one by one would warn of each other.
	t.Cleanup(func() {
		for _, rank := range j.ranks {
			rank.Kill()
		}
	})
	return j.begin(hosts)
}

func (j *job) begin(hosts int) *job {
	j.all = j.open(hosts)
	for _, c := range j.all {
		c.Run(allGather, time.Millisecond)
	}
	return j
}

func (j *job) open(hosts int) (all []*harness.Communicator) {
	id := rand.Uint64() | 1<<63 // other tests run jobs on this host too
	for i, rank := range j.ranks {
		all = append(all, rank.OpenCommunicator(collective.Spec{ID: id, Size: len(j.ranks), Rank: i, Hosts: hosts}))
	}
	return all
}

func (j *job) callExcept(rank int, call collective.Call) {
	for i, c := range j.all {
		if i != rank {
			c.Call(call)
		}
	}
}

func (j *job) collect() {
	for _, rank := range j.ranks {
		if rank.Running() {
			rank.Getenv("HOME") // each reply brings the log
			j.lines = append(j.lines, rank.TakeWarnings()...)
		}
	}
}

// says requires that the job's next line holds the fragments.
func (j *job) says(fragments ...string) {
	j.t.Helper()
	for start := time.Now(); len(j.lines) == 0 && time.Since(start) < harness.Timeout; time.Sleep(50 * time.Millisecond) {
		j.collect()
	}
	require.Len(j.t, j.lines, 1)
	for _, fragment := range fragments {
		assert.Contains(j.t, j.lines[0], fragment)
	}
	j.lines = nil
}

func (j *job) staysSilent() {
	j.t.Helper()
	time.Sleep(stallTimeout + 1500*time.Millisecond)
	j.collect()
	assert.Empty(j.t, j.lines)
}

func (j *job) name(rank int) string { return fmt.Sprintf(", pid %d)", j.ranks[rank].PID()) }

func TestOneRankNamesTheCulprit(t *testing.T) {
	for name, inject := range map[string]func(j *job){
		"never called": func(j *job) {
			j.callExcept(2, allReduce)
			j.says("3 ranks have waited", "in AllReduce #2", "for rank 2 (", j.name(2)+", which has not called it. Its last call was AllGather #1")
			j.staysSilent()
			j.all[2].Call(allReduce)
			j.says("the wait in AllReduce #2", "has ended")
		},
		"stopped": func(j *job) {
			j.ranks[2].Stop()
			j.callExcept(2, allReduce)
			j.says("AllReduce #2", j.name(2), "is stopped")
			j.ranks[2].Resume()
			j.all[2].Call(allReduce)
			j.says("has ended")
		},
		"killed": func(j *job) {
			j.callExcept(2, allReduce)
			j.ranks[2].Kill()
			j.says("AllReduce #2", j.name(2), "has died")
		},
		"exited": func(j *job) {
			j.ranks[2].Exit()
			j.callExcept(2, allReduce)
			j.says(j.name(2) + ", which has exited and has not called it")
		},
		"another count": func(j *job) {
			j.all[2].Call(collective.Call{Op: "AllReduce", Count: 7})
			j.callExcept(2, allReduce)
			j.says("different calls as #2", "3 ranks called AllReduce of 1024 ", j.name(2)+" called AllReduce of 7 ")
			j.staysSilent()
		},
		"the others are still connecting": func(j *job) {
			j.all[0].Call(allReduce)
			j.all[1].Enter(allReduce)
			j.all[3].Enter(allReduce)
			j.says("3 ranks have waited", "for rank 2 (", "which has not called it.")
		},
		"different orders": func(j *job) {
			j.open(1)[2].Call(broadcast)
			j.callExcept(2, allReduce)
			j.says("different orders", j.name(2)+", which waits in Broadcast #1")
		},
		"a send with no receive": func(j *job) {
			j.all[1].Call(sendTo(2))
			j.says("in Send to rank 2", j.name(2)+", which has not called the matching Recv")
		},
		"a GPU has not begun": func(j *job) {
			for i, c := range j.all {
				if c.Call(allReduce); i != 2 {
					c.Begin()
				}
			}
			j.says(j.name(2), "whose GPU has not begun it")
		},
		"healthy, and all but one have exited": func(j *job) {
			for i, c := range j.all {
				time.Sleep(stallTimeout / 10)
				if c.Run(allReduce, time.Millisecond); i > 1 {
					c.Finalize()
				}
			}
			for _, rank := range j.ranks[1:] {
				rank.Exit()
			}
			j.staysSilent()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var env []string
			if strings.Contains(name, "GPU") {
				env = []string{timeAll}
			}
			inject(aloneOnOneHost(t, env...))
		})
	}
}

func TestAWaitEndsInAJobOfGraphs(t *testing.T) {
	t.Parallel()
	j := aloneOnOneHost(t)
	for i, c := range j.all {
		c.Capture(true, allReduce)
		if c.Replay(); i != 2 {
			c.Replay()
		}
	}
	j.says("3 ranks have waited", "in AllReduce #3", j.name(2)+", which has not called it")
	j.all[2].Replay()
	j.says("has ended")
}

func TestTheReportGoesToStandardErrorWhenNCCLHidesWarnings(t *testing.T) {
	t.Parallel()
	j := aloneOnOneHost(t, "NCCL_DEBUG=")
	j.callExcept(2, allReduce)
	j.says("has not called it")
	for _, rank := range j.ranks {
		assert.Zero(t, rank.Snapshots()[0].Stalls, "a verdict is no stalled transfer")
	}
	j.all[2].Call(allReduce)
	var printed string
	for _, rank := range j.ranks {
		rank.MayWarn = true
		rank.Exit()
		printed += rank.TakeOutput()
	}
	assert.Regexp(t, `^weft: 3 ranks have waited \S+ s in AllReduce #2 \(communicator \w{6}\) for rank 2 \(\S+, pid \d+\), which has not called it\. `+
		`Its last call was AllGather #1, \S+ s ago\.\nweft: the wait in AllReduce #2 \(communicator \w{6}\) has ended, within \S+ s\.\n$`, printed)
}

func TestNotesCrossHostsByTheControlChannels(t *testing.T) {
	t.Parallel()
	j := onHosts(t, 4, 2)
	j.callExcept(5, allReduce)
	j.says("7 ranks have waited", "for rank 5 (node2", "which has not called it.")
	j.staysSilent()
	j.all[5].Call(allReduce)
	j.says("has ended")

	j.ranks[3].Stop()
	j.callExcept(3, broadcast)
	j.says("Broadcast #3", "rank 3 (node1", "is stopped")
}

func TestAHostThatCannotBeReachedIsUnknown(t *testing.T) {
	t.Parallel()
	j := onHosts(t, 3, 1)
	j.staysSilent() // meanwhile the neighbours learn who rank 1 is
	j.ranks[1].Stop()
	j.callExcept(1, allReduce)
	j.says("rank 1 (node1", "cannot be reached, so its state is unknown")
}

func TestALinkThatDoesNotDeliverIsNamed(t *testing.T) {
	t.Parallel()
	j := onHosts(t, 2, 1, "NCCL_WEFT_FAILOVER=0")
	for range 30 { // so that the ranks' notes fill whole packets too
		j.begin(2)
	}
	for _, rank := range j.ranks {
		rank.Host.Drop("ip length gt 1400")
		rank.Host.Run("ip", "link", "set", "eth0", "gso_max_size", "1500")
	}
	const size = 2 * wire.MaxCopy // a send that is copied would be done at once
	send, receive := j.ring[0][0].Message(size), j.ring[0][1].Message(size)
	j.callExcept(-1, allReduce)
	harness.StaysPending(t, time.Second, send, receive)
	var reports []string
	for start := time.Now(); len(reports) == 0 && time.Since(start) < harness.Timeout; time.Sleep(50 * time.Millisecond) {
		j.collect()
		reports = harness.Containing(j.lines, "AllReduce")
	}
	require.Len(t, reports, 1, j.lines)
	assert.Regexp(t, `2 ranks have waited .* in AllReduce #2 .*\. A transfer from rank 0 \(node0:\d+\) to rank 1 \(node1:\d+\) is stuck: .* over eth0 -> eth0`, reports[0])
}
