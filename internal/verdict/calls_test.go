package verdict

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/internal/monitor/jobtest"
)

const (
	all, second = "a1b2c3d4e5f60718", "bbbbbb0123456789"
	timeout     = 30 * time.Second
)

// running returns a job of two hosts that has finished one AllGather.
func running() jobtest.Job {
	return jobtest.New(4, 2).Open(all).Call(all, "AllGather").Wait(time.Second)
}

func busy(c *monitor.Communicator) { c.Busy = timeout.Seconds() }

func onGPU(step monitor.Progress) func(*monitor.Communicator) {
	return func(c *monitor.Communicator) { c.Calls[len(c.Calls)-1].GPU = step }
}

func exchange(op string, peer int, count uint64) monitor.Call {
	return monitor.Call{Op: op, Peer: peer, Count: count, Type: "int8"}
}

func TestEachFaultIsToldApart(t *testing.T) {
	const waited = "3 ranks have waited 30 s in AllReduce #2 (communicator a1b2c3) for rank 2 (node01, pid 4002), which "
	const differ = "The ranks made different calls as #2 (communicator a1b2c3), 30 s ago: 3 ranks called "
	allReduce := monitor.Call{Op: "AllReduce", Count: 1024, Type: "float32"}
	for _, c := range []struct {
		name    string
		inject  func(job jobtest.Job)
		cause   monitor.Cause
		culprit string
		summary string
	}{
		{"never called", func(job jobtest.Job) { job.Except(2).Call(all, "AllReduce") },
			"idle", "2", waited + "has not called it. Its last call was AllGather #1, 31 s ago."},
		{"the others ran ahead", func(job jobtest.Job) { job.Except(2).Call(all, "AllReduce").Call(all, "Broadcast") },
			"idle", "2", waited + "has not called it. Its last call was AllGather #1, 31 s ago."},
		{"a whole host", func(job jobtest.Job) { job.Only(0, 1).Call(all, "AllReduce") },
			"idle", "2", "2 ranks have waited 30 s in AllReduce #2 (communicator a1b2c3) for ranks 2-3 (node01), which have not called it. The last call of rank 2 was AllGather #1, 31 s ago."},
		{"one neighbour is still connecting", func(job jobtest.Job) { job.Only(0).Call(all, "AllReduce"); job.Only(1, 3).Enter(all, allReduce) },
			"idle", "2", waited + "has not called it. Its last call was AllGather #1, 31 s ago."},
		{"an NCCL that hides connecting", func(job jobtest.Job) { job.Except(2).Call(all, "AllReduce"); job[2].In(all).HidesEntry = true },
			"idle", "2", waited + "has not called it or is still connecting; this NCCL does not show which. Its last call was AllGather #1, 31 s ago."},
		{"only connecting", func(job jobtest.Job) { job.Except(2).Call(all, "AllReduce"); job.Only(2).Enter(all, allReduce) },
			"unfinished", "", "4 ranks have waited 30 s in AllReduce #2 (communicator a1b2c3). No rank is missing, and NCCL is still connecting them."},
		{"stopped", func(job jobtest.Job) {
			job.Except(2).Call(all, "AllReduce").Each(all, busy)
			job[2].State = monitor.Stopped
		},
			"stopped", "2", waited + "is stopped, by a signal or a debugger."},
		{"stopped, with no sign of a wait", func(job jobtest.Job) { job.Call(all, "AllReduce"); job[2].State = monitor.Stopped },
			"stopped", "2", "3 ranks have made no call for 30 s since AllReduce #2 (communicator a1b2c3), and rank 2 (node01, pid 4002) is stopped, by a signal or a debugger."},
		{"died", func(job jobtest.Job) { job.Call(all, "AllReduce").Each(all, busy); job[2].State = monitor.Died },
			"died", "2", waited + "has died."},
		{"exited", func(job jobtest.Job) { job.Except(2).Call(all, "AllReduce"); job[2].State = monitor.Exited },
			"died", "2", waited + "has exited and has not called it. Its last call was AllGather #1, 31 s ago."},
		{"closed", func(job jobtest.Job) { job.Except(2).Call(all, "AllReduce"); job[2].In(all).Closed = true },
			"idle", "2", waited + "has closed the communicator and has not called it. Its last call was AllGather #1, 31 s ago."},
		{"silent", func(job jobtest.Job) { job.Call(all, "AllReduce").Each(all, busy); job[2].State = monitor.Silent },
			"not answering", "2", waited + "cannot be reached, so its state is unknown."},
		{"another operation", func(job jobtest.Job) { job.Except(2).Call(all, "AllReduce"); job.Only(2).Call(all, "Reduce") },
			"mismatch", "2", differ + "AllReduce of 1024 float32, and rank 2 (node01, pid 4002) called Reduce of 1024 float32."},
		{"another count, and later calls", func(job jobtest.Job) {
			job.Except(0).Call(all, "AllReduce")
			job.Only(0).CallWith(all, monitor.Call{Op: "AllReduce", Count: 7, Type: "float32"})
			job.Except(3).Call(all, "AllGather")
		}, "mismatch", "0", differ + "AllReduce of 1024 float32, and rank 0 (node00, pid 4000) called AllReduce of 7 float32."},
		{"another type while connecting", func(job jobtest.Job) {
			job.Except(2).Enter(all, allReduce)
			job.Only(2).Enter(all, monitor.Call{Op: "AllReduce", Count: 1024, Type: "float16"})
		}, "mismatch", "2", differ + "AllReduce of 1024 float32, and rank 2 (node01, pid 4002) called AllReduce of 1024 float16."},
		{"another root", func(job jobtest.Job) {
			job.Except(2).Call(all, "Broadcast")
			job.Only(2).CallWith(all, monitor.Call{Op: "Broadcast", Count: 1024, Type: "float32", Peer: 1})
		}, "mismatch", "2", differ + "Broadcast of 1024 float32 with root 0, and rank 2 (node01, pid 4002) called Broadcast of 1024 float32 with root 1."},
		{"a difference that the records have lost", func(job jobtest.Job) { job.Call(all, "AllReduce"); job[2].In(all).Digest++ },
			"mismatch", "2", "The ranks have made different calls, at or before AllReduce #2 (communicator a1b2c3), 30 s ago: those of rank 2 (node01, pid 4002) differ from those of 3 ranks."},
		{"different orders, each call waited for", func(job jobtest.Job) {
			job.Open(second).Except(2).Call(all, "AllReduce")
			job.Only(2).Call(second, "AllReduce")
		}, "order", "2", "The ranks use communicators in different orders: " + waited + "waits in AllReduce #1 (communicator bbbbbb) for 3 ranks."},
		{"different orders, all calls made", func(job jobtest.Job) {
			job.Open(second).Except(2).Call(all, "AllReduce").Call(second, "AllReduce")
			job.Only(2).Call(second, "AllReduce").Call(all, "AllReduce")
			job.Call(all, "Broadcast").Each(all, busy)
		}, "order", "2", "The ranks used two communicators in different orders, 30 s ago: 3 ranks called AllReduce #2 (communicator a1b2c3) before " +
			"AllReduce #1 (communicator bbbbbb), and rank 2 (node01, pid 4002) called them the other way round."},
		{"a send with no receive", func(job jobtest.Job) { job.Only(1).CallWith(all, exchange("Send", 2, 8)) },
			"idle", "2", "rank 1 (node00, pid 4001) has waited 30 s in Send to rank 2 (communicator a1b2c3) for rank 2 (node01, pid 4002), " +
				"which has not called the matching Recv. Its last call was AllGather #1, 31 s ago."},
		{"a small send that is done", func(job jobtest.Job) {
			job.Only(1).CallWith(all, exchange("Send", 2, 8))
			job.Each(all, func(c *monitor.Communicator) { c.Hosts, c.Idle = 4, true })
		}, "idle", "2", "rank 1 (node00, pid 4001) called Send to rank 2 (communicator a1b2c3) 30 s ago, and rank 2 (node01, pid 4002) " +
			"has not called the matching Recv. Its last call was AllGather #1, 31 s ago."},
		{"first receives, whose peers NCCL does not name", func(job jobtest.Job) { job.Except(0).Enter(all, exchange("Recv", -1, 8)) },
			"unfinished", "", "3 ranks have waited 30 s in Recv (communicator a1b2c3). NCCL is still connecting, and does not name the peer before that is done. " +
				"Only rank 0 (node00, pid 4000) is not connecting."},
		{"a first send in a pair", func(job jobtest.Job) { job.Only(1, 2).Open(second).Only(0).Enter(second, exchange("Send", -1, 8)) },
			"idle", "2", "rank 1 (node00, pid 4001) has waited 30 s in Send to rank 2 (communicator bbbbbb) for rank 2 (node01, pid 4002), " +
				"which has not called the matching Recv. Its last call was AllGather #1 (communicator a1b2c3), 31 s ago."},
		{"a pipeline", func(job jobtest.Job) {
			job.Only(3).CallWith(all, exchange("Recv", 2, 8))
			job.Only(2).CallWith(all, exchange("Recv", 1, 8))
			job.Only(1).CallWith(all, exchange("Recv", 0, 8))
		}, "idle", "0", "rank 1 (node00, pid 4001) has waited 30 s in Recv from rank 0 (communicator a1b2c3) for rank 0 (node00, pid 4000), " +
			"which has not called the matching Send. Its last call was AllGather #1, 31 s ago. 2 more ranks wait in other calls behind that."},
		{"both send first", func(job jobtest.Job) {
			job.Only(1).CallWith(all, exchange("Send", 2, 8))
			job.Only(2).CallWith(all, exchange("Send", 1, 8))
		},
			"cycle", "2", "The ranks wait for each other: rank 1 (node00, pid 4001) has waited 30 s in Send to rank 2 (communicator a1b2c3) for rank 2 (node01, pid 4002), " +
				"which waits in Send to rank 1 (communicator a1b2c3) for rank 1 (node00, pid 4001)."},
		{"a receive of another size", func(job jobtest.Job) {
			job.Only(1).CallWith(all, exchange("Send", 2, 8))
			job.Only(2).CallWith(all, exchange("Recv", 1, 9))
		},
			"mismatch", "2", "A send and its receive differ (communicator a1b2c3), 30 s ago: rank 1 (node00, pid 4001) sends 8 int8, and rank 2 (node01, pid 4002) receives 9 int8."},
		{"a GPU has not begun", func(job jobtest.Job) {
			job.Call(all, "AllReduce").Each(all, onGPU(monitor.Begun)).Only(2).Each(all, onGPU(monitor.Queued))
		},
			"gpu", "2", waited + "called it 30 s ago, but whose GPU has not begun it."},
		{"a link does not deliver", func(job jobtest.Job) {
			job.Call(all, "AllReduce").Each(all, busy)
			job[1].Waits = []monitor.Wait{{Peer: job[2].Process, Need: monitor.Delivery, Seconds: 30, Via: "eth0 -> eth0"}}
		}, "network", "2", "4 ranks have waited 30 s in AllReduce #2 (communicator a1b2c3). A transfer from rank 1 (node00:4001) to rank 2 (node01:4002) is stuck: " +
			"it has been unfinished for 30 s over eth0 -> eth0, though both run. The network between them is slow or broken."},
		{"all called, and the ring waits", func(job jobtest.Job) {
			for i, r := range job.Call(all, "AllReduce") {
				r.Waits = []monitor.Wait{{Peer: job[(i+1)%4].Process, Need: monitor.PeersSend, Seconds: 30}}
			}
		}, "unfinished", "", "4 ranks have waited 30 s in AllReduce #2 (communicator a1b2c3). No rank is missing, so a GPU has not begun it or a link does not deliver. NCCL_WEFT_GPU_TIMING=all tells which."},

		{"a checkpoint on all ranks", func(jobtest.Job) {}, "", "", ""},
		{"the others have exited", func(job jobtest.Job) { job[1].State, job[2].State = monitor.Exited, monitor.Exited }, "", "", ""},
		{"a death after all was finished", func(job jobtest.Job) {
			job.Each(all, func(c *monitor.Communicator) { c.Idle = true })[2].State = monitor.Died
		}, "", "", ""},
		{"NCCL hides one rank's calls", func(job jobtest.Job) { job.Except(2).Call(all, "AllReduce"); job[2].In(all).Incomplete = true }, "", "", ""},
		{"a root that is done", func(job jobtest.Job) { job.Only(0).Call(all, "Broadcast")[0].In(all).Finished = 2 }, "", "", ""},
		{"different orders that passed", func(job jobtest.Job) {
			job.Open(second).Except(2).Call(all, "AllReduce").Call(second, "AllReduce")
			job.Only(2).Call(second, "AllReduce").Call(all, "AllReduce")
			job.Each(all, func(c *monitor.Communicator) { c.Idle = true })
		}, "", "", ""},
	} {
		job := running()
		c.inject(job)
		verdicts := Of(job.Wait(timeout).Snapshots(), timeout)
		if c.cause == "" {
			assert.Empty(t, verdicts, c.name)
		} else if assert.Len(t, verdicts, 1, c.name) {
			assert.Equal(t, c.summary, verdicts[0].Summary, c.name)
			assert.Equal(t, c.cause, verdicts[0].Cause, c.name)
			assert.Equal(t, c.culprit, verdicts[0].Process.Rank, c.name)
		}
	}
}

// Under NCCL a call with another count or type often ends, with a wrong result.
func TestDifferentCallsThatEndedAreReportedUntilTheJobGoesOn(t *testing.T) {
	ended := func(c *monitor.Communicator) { c.Idle, c.Finished = true, c.Called }
	job := running().Open(second)
	job.Except(2).Call(all, "AllReduce")
	job.Only(2).CallWith(all, monitor.Call{Op: "AllReduce", Count: 1024, Type: "float64"})
	found := Of(job.Each(all, ended).Wait(timeout).Snapshots(), timeout)
	require.Len(t, found, 1)
	assert.Equal(t, "The ranks made different calls as #2 (communicator a1b2c3), 30 s ago: 3 ranks called AllReduce of 1024 float32, "+
		"and rank 2 (node01, pid 4002) called AllReduce of 1024 float64. The call has ended, and its result may be wrong.", found[0].Summary)

	assert.Empty(t, Of(job.Call(second, "AllReduce").Each(second, ended).Wait(timeout).Snapshots(), timeout))
}

func TestOneHostTellsWhatItSees(t *testing.T) {
	job := running()
	job.Except(3).Call(all, "AllReduce").Wait(timeout)
	assert.Empty(t, Of(job.Only(0, 1).Snapshots(), timeout), "nothing shows that these two wait")
	job.Only(0).Each(all, busy)
	assert.Equal(t, "2 ranks have waited 30 s in AllReduce #2 (communicator a1b2c3), which every rank that can be reached has called. "+
		"Ranks 2-3 of the communicator are unknown.", Of(job.Only(0, 1).Snapshots(), timeout)[0].Summary)
	assert.Equal(t, "rank 2 (node01, pid 4002) has waited 30 s in AllReduce #2 (communicator a1b2c3) for rank 3 (node01, pid 4003), which has not called it. "+
		"Its last call was AllGather #1, 31 s ago. Ranks 0-1 of the communicator are unknown.", Of(job.Only(2, 3).Snapshots(), timeout)[0].Summary)
}

func TestARankThatIsCatchingUpIsNotBlamed(t *testing.T) {
	job := running()
	job.Except(2).Call(all, "AllReduce").Call(all, "AllReduce").Wait(timeout)
	job.Only(2).Call(all, "AllReduce").Wait(time.Second)
	assert.Empty(t, Of(job.Snapshots(), timeout))
}

func TestRanksHaveTheCommunicatorsNumbersUnlessTheLaunchersAreTheirOwn(t *testing.T) {
	job := jobtest.New(4, 4)
	job.Only(2, 3).Open(all).Only(0).Call(all, "AllReduce").Wait(timeout)
	assert.Contains(t, Of(job.Snapshots(), timeout)[0].Summary, "for rank 3 (node00, pid 4003), which has not called it. It has made no call.")
	job[0].Process.Rank = "1"
	assert.Contains(t, Of(job.Snapshots(), timeout)[0].Summary, "for rank 1 (node00, pid 4003)")
}

// Each rank runs a step of tensor-parallel and data-parallel calls, and waits for each.
func TestWaitsAreFollowedAcrossCommunicators(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		width, height := 2+random.IntN(4), 2+random.IntN(4)
		job := jobtest.New(width*height, width).Open(all)
		groups, in := map[string]jobtest.Job{all: job}, make([][3]string, len(job))
		for rank, r := range job {
			in[rank] = [3]string{all, fmt.Sprint("row", rank/width), fmt.Sprint("col", rank%width)}
			for _, id := range in[rank][1:] {
				groups[id] = append(groups[id], r)
			}
		}
		for id, group := range groups {
			if id != all {
				group.Open(id)
			}
		}
		program := make([]int, 12)
		for i := range program {
			program[i] = random.IntN(3)
		}
		program = append(program, 0)
		culprit, stopsAt, made := random.IntN(len(job)), random.IntN(len(program)), make([]int, len(job))
		for range program {
			for rank, r := range job {
				isFree := made[rank] == 0
				if !isFree {
					id := in[rank][program[made[rank]-1]]
					isFree = true
					for _, other := range groups[id] {
						isFree = isFree && other.In(id).Called >= r.In(id).Called
					}
				}
				if isFree && made[rank] < len(program) && (rank != culprit || made[rank] < stopsAt) {
					job.Only(rank).Call(in[rank][program[made[rank]]], "AllReduce")
					made[rank]++
				}
			}
		}
		verdicts := Of(job.Wait(timeout).Snapshots(), timeout)
		require.Len(t, verdicts, 1, "seed %d", seed)
		require.Equal(t, job[culprit].Process, verdicts[0].Process, "seed %d: %s", seed, verdicts[0].Summary)
		require.Equal(t, len(job)-1, verdicts[0].Waiting, "seed %d", seed)
	}
}

func allToAll(ranks, missing int) []monitor.Snapshot {
	snapshots := jobtest.New(ranks, 8).Open(all).Snapshots()
	for rank, s := range snapshots {
		send := monitor.Call{Number: 9, Op: monitor.OpSend, Age: 40, Order: 9}
		if rank == missing {
			send.Number--
		}
		receive := send
		receive.Op = monitor.OpReceive
		s.Communicators[0].Exchanges = []monitor.Exchange{{First: 0, Last: rank - 1, Send: send, Receive: receive}, {First: rank + 1, Last: ranks - 1, Send: send, Receive: receive}}
		s.Communicators[0].Exchanges = slices.DeleteFunc(s.Communicators[0].Exchanges, func(e monitor.Exchange) bool { return e.First > e.Last })
	}
	return snapshots
}

func TestARankThatMissesAnAllToAllIsNamed(t *testing.T) {
	assert.Empty(t, Of(allToAll(64, -1), timeout))
	for missing := range 64 {
		verdicts := Of(allToAll(64, missing), timeout)
		require.Len(t, verdicts, 1)
		require.Equal(t, fmt.Sprint(missing), verdicts[0].Process.Rank)
		require.Equal(t, 63, verdicts[0].Waiting)
	}
}

func BenchmarkAllToAll(b *testing.B) {
	for snapshots := allToAll(4096, 37); b.Loop(); {
		Of(snapshots, timeout)
	}
}

func TestNoRecordMakesItPanic(t *testing.T) {
	for seed := range uint64(5000) {
		random := rand.New(rand.NewPCG(seed, 1))
		small := func() uint64 { return random.Uint64N(4) }
		call := func() monitor.Call {
			return monitor.Call{
				Number: small(), Op: []string{"", "AllReduce", "Send", "Recv"}[small()], Count: small() / 3, Peer: int(small()) - 1, Age: float64(20 * small()),
				Order: small(), GPU: []monitor.Progress{"", monitor.Queued, monitor.Begun, monitor.Ended}[small()],
			}
		}
		snapshots := jobtest.New(4, 2).Snapshots()
		for i := range snapshots {
			s := &snapshots[i]
			s.State = []monitor.State{monitor.Running, monitor.Running, monitor.Running, monitor.Stopped, monitor.Exited}[random.IntN(5)]
			for range small() {
				c := monitor.Communicator{ID: fmt.Sprint(small() / 2), Size: 3 + int(small()/3), Rank: int(small()), Called: small(), Digest: uint32(small() / 3), Finished: small() / 2, Busy: float64(small() / 3 * 40)}
				for range small() {
					c.Calls = append(c.Calls, call())
					c.Exchanges = append(c.Exchanges, monitor.Exchange{First: int(small()), Last: int(small()), Send: call(), Receive: call()})
				}
				if small() == 0 {
					c.Entered = new(call())
				}
				s.Communicators = append(s.Communicators, c)
			}
			require.NoError(t, s.Clean())
		}
		require.NotPanics(t, func() { Of(snapshots, time.Duration(small())*time.Second) }, "seed %d", seed)
	}
}
