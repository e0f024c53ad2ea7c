package nic

// A send is done once the receiver's NIC has it. These tests stop the receiver, so
// that its completions are still queued when something happens to the connection.

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

// unseen is messages whose sends are done, and whose receiver is stopped.
type unseen struct {
	alpha, beta      *softnic.Host
	sender, receiver *harness.Rank
	ends             []*harness.End // the sender's
	receives         []*harness.Step
}

func sendToAStoppedReceiver(t *testing.T, profile softnic.Profile, comms, each int) unseen {
	t.Helper()
	spec := softnic.Server(profile, 2)
	fabric := softnic.New(t, spec, spec)
	u := unseen{alpha: fabric.Hosts[0], beta: fabric.Hosts[1]}
	start := func(host *softnic.Host) *harness.Rank {
		rank := host.Rank()
		rank.MayWarn = true
		return rank.Start(t)
	}
	u.sender, u.receiver = start(u.alpha), start(u.beta)
	var sends []*harness.Step
	for range comms {
		send, receive := harness.Connect(t, u.sender, u.receiver)
		for range each {
			sends, u.receives = append(sends, send.Message(10_000)), append(u.receives, receive.Message(10_000))
		}
		u.ends = append(u.ends, send)
	}
	before := u.beta.Counters()
	harness.StaysPending(t, 0, u.receives...)
	harness.Await(t, harness.Timeout, "the grants", func() bool {
		const header, grant = 24, 16 // bytes
		sent := u.beta.Counters().Since(before)
		return sent.Bytes >= sent.Sends*header+len(u.receives)*grant
	})
	u.receiver.Stop()
	t.Cleanup(u.receiver.Resume)
	harness.Succeed(t, sends...)
	return u
}

func TestEveryGrantedSendFindsAReceiveSlot(t *testing.T) {
	u := sendToAStoppedReceiver(t, softnic.MLX5, 70, stepsInFlight) // more than a lane's first slots
	assert.Zero(t, u.beta.Counters().NotReady)
	u.receiver.Resume()
	harness.Succeed(t, u.receives...)
}

func TestWhatANICHasAcknowledgedArrives(t *testing.T) {
	for name, fault := range map[string]func(unseen){
		"sender closes":   func(u unseen) { u.ends[0].Close() },
		"sender dies":     func(u unseen) { u.sender.Kill() },
		"sender's port":   func(u unseen) { u.alpha.NICs[0].Ports[0].Down() },
		"receiver's port": func(u unseen) { u.beta.NICs[0].Ports[0].Down() },
		"receiver's pair": func(u unseen) {
			nic := u.beta.NICs[0]
			for _, pair := range nic.Pairs() {
				nic.FailPair(pair.Number, softnic.PairFatal)
			}
		},
		"receiver's NIC": func(u unseen) { u.beta.NICs[0].Reset(softnic.FlushCompletions) },
	} {
		for _, profile := range []softnic.Profile{softnic.MLX5, softnic.Ionic} {
			t.Run(name+"/"+profile.Name, func(t *testing.T) {
				u := sendToAStoppedReceiver(t, profile, 1, 32)
				fault(u)
				u.receiver.Resume()
				harness.Succeed(t, u.receives...)
			})
		}
	}
}

// A receiver that has just made a call has its lane to itself, so nothing polls until the sender has closed.
func TestALastMessageArrivesThoughStoppingAPairDropsItsCompletions(t *testing.T) {
	onHost(t, softnic.Server(softnic.Ionic, 2), nil, func(*softnic.Host) {
		p := load(t)
		for range 20 {
			l := p.Link()
			l.Carry(10_000)
			m := l.NewMessage(10_000)
			l.PostReceive(m)
			m.Received = true // which keeps Try off the receiver
			require.NoError(t, errors.Join(l.Try(m)))
			require.NoError(t, l.Send.Close())
			time.Sleep(2 * time.Millisecond)
			m.Received = false
			l.Deliver(m)
		}
	})
}

func TestAMessageThatANICLosesFailsItsComm(t *testing.T) {
	u := sendToAStoppedReceiver(t, softnic.MLX5, 1, 1)
	u.beta.NICs[0].Reset(softnic.LoseCompletions)
	u.receiver.Resume()
	harness.FailWithin(t, harness.Timeout, nccl.RemoteError, u.receives...)
	assert.Len(t, u.receiver.Warnings("a message of 10000 bytes (tag 0 sequence 0) is lost"), 1)
}

func TestAPieceThatLandsDuringTheFenceCounts(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), []string{"NCCL_IB_QPS_PER_CONNECTION=2"}, func(h *softnic.Host) {
		p, sender := load(t), h.NICs[0]
		p.ExpectsWarnings = true
		l := p.Link()
		used := map[softnic.PairNumber]bool{}
		inprocess.Await(t, "writes on both pairs", func() bool {
			sender.TakeRequests()
			l.Carry(4096)
			for _, request := range where(sender.TakeRequests(), func(r softnic.Request) bool { return r.Bytes == 4096 }) {
				used[request.Pair] = true
			}
			return len(used) == 2
		})
		messages := []*inprocess.Message{l.NewMessage(4096), l.NewMessage(4096)}
		for _, m := range messages {
			l.PostReceive(m)
		}
		// One pair fails, and the other's write lands while the receiver's firmware stops that one.
		sender.Set(func(k *softnic.Knobs) { k.Latency = 30 * time.Millisecond })
		h.NICs[1].Set(func(k *softnic.Knobs) { k.CommandTime = 60 * time.Millisecond })
		var sendErr, recvErr error
		writes := 0
		inprocess.Await(t, "both writes", func() bool {
			for _, m := range messages {
				l.Advance(m, &sendErr, &recvErr)
			}
			writes += len(takeWrites(sender))
			return writes >= len(messages)
		})
		sender.FailPair(slices.Max(slices.Collect(maps.Keys(used))), softnic.PairFatal)
		inprocess.Await(t, "a send", func() bool {
			for _, m := range messages {
				l.Advance(m, &sendErr, &recvErr)
			}
			return messages[0].Sent || messages[1].Sent
		})
		for _, n := range h.NICs {
			n.Set(func(k *softnic.Knobs) { k.Latency, k.CommandTime = 0, 0 })
		}
		l.Deliver(messages...)
	})
}
