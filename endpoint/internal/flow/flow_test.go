package flow

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/internal/mr"
	"weft/internal/fault"
	"weft/internal/wire"
)

const seeds = 500

func newPool(t *testing.T) *mr.Pool {
	pool := mr.NewPool(1)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	return pool
}

func TestEveryMessageArrivesOnceAndWholeThroughAnyRewinds(t *testing.T) {
	pool, starved := newPool(t), 0
	for seed := range uint64(seeds) {
		m := newModel(seed, pool)
		for steps, rewindEvery := 0, 20+m.random.IntN(500); !m.finished(); steps++ {
			err := m.step()
			if err == nil && steps < 5000 && m.random.IntN(rewindEvery) == 0 {
				err = m.rewind()
			}
			if parked := m.receiver.parked.len(); err != nil || steps > 1e6 || parked > wire.Window/wire.Overhead+MaxSends {
				require.FailNow(t, "the transfer failed, hangs or overruns its credit", "seed %d, step %d, %d parked: %v", seed, steps, parked, err)
			}
			starved = max(starved, m.sender.starved)
		}
		require.Equal(t, m.spentElsewhere, m.sender.config.Budget.used.Load(), "seed %d", seed)
		for _, done := range m.transfers {
			require.Equal(t, len(done.destination), bytes.Count(done.destination, []byte{consumed}), "seed %d: a late write", seed)
		}
	}
	assert.Positive(t, starved, "no seed ran out of credit")
}

func TestASendThatIsDoneAtTheCloseStillArrives(t *testing.T) {
	pool, checked := newPool(t), 0
	for seed := range uint64(seeds) {
		m := newModel(seed, pool)
		for range m.random.IntN(1000) {
			require.NoError(t, m.step(), "seed %d", seed)
		}
		for _, leftover := range m.sender.Close() {
			if leftover.Piece != nil {
				require.NoError(t, m.receiver.HandleLeftover(leftover.Piece, leftover.Leftover), "seed %d", seed)
			} else {
				require.NoError(t, m.receive(leftover.Leftover), "seed %d", seed)
			}
		}
		unfinished, _ := m.receiver.Close()
		m.fence()
		require.NoError(t, m.receiver.Finish())
		m.sender.Finish(&wire.Close{Receives: unfinished})
		require.Equal(t, m.spentElsewhere, m.sender.config.Budget.used.Load(), "seed %d", seed)
		for _, late := range m.toPost {
			late.receive.Start(1)
			require.NoError(t, m.receiver.Post(&late.receive, nil, late.destination, late.tag))
			m.receiving = append(m.receiving, late)
		}
		require.NoError(t, m.collect(), "seed %d", seed)
		for i, transfer := range m.transfers {
			// A streamed send may fail though it has come early, as its receive was posted too late to say so.
			require.Equal(t, transfer.sent, transfer.received && (transfer.sent || !m.placed), "seed %d, message %d", seed, i)
			if transfer.sent {
				checked++
			}
		}
	}
	assert.Greater(t, checked, seeds)
}

func TestPiecesAreAlignedAndFitTheirIDs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 10_000 {
		size, paths, least := 1+random.IntN(wire.MaxTransfer>>random.IntN(30)), random.IntN(20), random.IntN(3)<<16
		piece := pieceSize(size, paths, least, 4*least)
		if piece%wire.PieceAlignment != 0 || piece > wire.MaxPiece || divideUp(size, piece) > wire.MaxPieces {
			require.FailNow(t, "a bad cut", "%d bytes over %d paths, at least %d: pieces of %d", size, paths, least, piece)
		}
	}
}

func TestEachTagCountsByItself(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var s sequences
	counts := map[int32]uint32{}
	for range 1000 {
		tag := random.Int32N(4) - 1
		want := wire.Key{Tag: tag, Seq: counts[tag]}
		require.False(t, s.issued(want))
		require.Equal(t, want, s.next(tag))
		counts[tag]++
		require.Equal(t, len(counts) > 1, s.hasSeveralTags())
		for tag, count := range counts {
			require.True(t, s.issued(wire.Key{Tag: tag, Seq: count - 1}))
		}
	}
}

func TestWhatNoSoundPeerSendsIsRefused(t *testing.T) {
	pool := newPool(t)
	small := func(number uint32, size int) *wire.DataMsg {
		return &wire.DataMsg{Number: number, Key: wire.Key{Seq: number}, Payload: make([]byte, size)}
	}
	place := func(r *Receiver, pieces ...wire.Piece) error {
		var receive Receive
		receive.Start(1)
		err := r.Post(&receive, nil, make([]byte, 8), 0)
		for _, piece := range pieces {
			_, refusal := r.Place(&Stream{}, &piece)
			err = errors.Join(err, refusal)
		}
		return err
	}
	for want, misuse := range map[string]func(*Sender, *Receiver) error{
		"never sent":               func(s *Sender, _ *Receiver) error { return s.HandleAck(&wire.AckMsg{Received: 1}) },
		"is not being written":     func(s *Sender, _ *Receiver) error { return s.HandleAck(&wire.AckMsg{Done: []wire.Key{{}}}) },
		"more grants":              func(s *Sender, _ *Receiver) error { return s.HandleAck(&wire.AckMsg{Grants: make([]wire.Grant, 1000)}) },
		"1 came when 0 was due":    func(_ *Sender, r *Receiver) error { return r.HandleSmall(small(1, 8)) },
		"a small message of 1000":  func(_ *Sender, r *Receiver) error { return r.HandleSmall(small(0, 1000)) },
		"with 8 bytes cut every 0": func(_ *Sender, r *Receiver) error { return place(r, wire.Piece{Total: 8}) },
		"came twice": func(_ *Sender, r *Receiver) error {
			return place(r, wire.Piece{Total: 8, Size: 4}, wire.Piece{Total: 8, Size: 4})
		},
		"does not fit the others": func(_ *Sender, r *Receiver) error {
			return place(r, wire.Piece{Total: 8, Size: 4}, wire.Piece{Total: 8, Size: 2, Index: 1})
		},
		"which has pieces": func(_ *Sender, r *Receiver) error {
			return errors.Join(place(r, wire.Piece{Total: 8, Size: 4}), r.HandleSmall(small(0, 8)))
		},
		"left more behind": func(_ *Sender, r *Receiver) error {
			return r.HandleLeftover(&wire.Piece{Total: wire.MaxTransfer, Size: wire.MaxTransfer}, nil)
		},
		"sent more than it can have copied": func(_ *Sender, r *Receiver) error {
			return place(r, wire.Piece{Key: wire.Key{Seq: 1}, Total: wire.MaxCopy + 1, Size: wire.MaxCopy, Copied: true})
		},
		"more than its credit": func(_ *Sender, r *Receiver) (err error) {
			for number := uint32(0); number < 1000 && err == nil; number++ {
				err = r.HandleSmall(small(number, 8))
			}
			return err
		},
	} {
		sender, receiver := NewSender(SenderConfig{}), NewReceiver(testSmallLimit, false, pool)
		err := misuse(&sender, &receiver)
		require.ErrorContains(t, err, want)
		assert.Equal(t, fault.Remote, fault.KindOf(err))
	}
}

func TestAStallIsReportedOnceAndOnlyForAMatchedSend(t *testing.T) {
	sender := NewSender(SenderConfig{})
	var send Send
	stalls := func() (count int) {
		for range 10 {
			if _, reached := sender.AgeStall(time.Second, 3*time.Second); reached {
				count++
			}
		}
		return count
	}
	require.NoError(t, sender.Send(&send, &mr.Buffer{}, make([]byte, 8), 0))
	assert.Zero(t, stalls())
	require.NoError(t, sender.HandleAck(&wire.AckMsg{Grants: []wire.Grant{{Size: 8}}}))
	assert.Equal(t, 1, stalls())
}
