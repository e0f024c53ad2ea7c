package flow

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"weft/endpoint/internal/mr"
	"weft/internal/wire"
)

const (
	testSmallLimit = 600
	consumed       = 0xDD // fills a buffer once its request is done
)

// transfer is one send and its receive.
type transfer struct {
	tag                          int32
	content, source, destination []byte
	send                         Send
	receive                      Receive
	sent, received               bool
}

// modelPath is a connection. Messages keep their order, and writes do not.
type modelPath struct {
	messages  [][]byte
	pieces    []Op // on their way
	completed []Hold
	acks      Acks
	stream    Stream
	replies   [][]byte
}

// model joins a Sender and a Receiver by paths on which nothing moves unless a step moves it.
type model struct {
	random   *rand.Rand
	sender   Sender
	receiver Receiver
	paths    []modelPath // the first is the primary
	placed   bool        // by the receiver, so that pieces keep their order too
	window   int         // the most receives that are posted at once

	spentElsewhere int64
	// A timer runs only if it was asked for, and the primary path is served only then too.
	senderWork, receiverWork Work

	transfers, toSend, toPost, sending, receiving []*transfer
}

func newModel(seed uint64, pool *mr.Pool) *model {
	random := rand.New(rand.NewPCG(seed, 0))
	placed := random.IntN(2) == 0
	streams := placed && random.IntN(4) > 0
	m := &model{
		random: random, placed: placed, paths: make([]modelPath, 2+random.IntN(2)), receiver: NewReceiver(testSmallLimit, streams, pool),
		sender: NewSender(SenderConfig{SmallLimit: testSmallLimit, Stream: streams, Budget: &Budget{}, Pool: pool}),
	}
	if m.window = MaxRequests; streams && random.IntN(2) == 0 {
		m.window = 1
	}
	// With little of the budget left, some sends are copied and some are not.
	m.spentElsewhere = wire.CopyBudget - random.Int64N(10_000)
	m.sender.config.Budget.used.Store(m.spentElsewhere)
	// The counters are about to wrap.
	start := math.MaxUint32 - random.Uint32N(20)
	m.sender.unacked = unacked{first: start, spent: start, released: start}
	m.receiver.window = recvWindow{received: start, spent: start, released: start, ackedReceived: start, ackedReleased: start}

	count, limits, tags := 1+random.IntN(40), []int{1, 100, 3000}, 1+random.Int32N(3)
	if random.IntN(10) == 0 {
		count, limits = 600, []int{1, 20} // enough to run out of credit
	}
	if m.window == 1 {
		tags = 1
	}
	for range count {
		t := &transfer{tag: random.Int32N(tags), content: make([]byte, random.IntN(limits[random.IntN(len(limits))]))}
		for i := range t.content {
			t.content[i] = byte(random.IntN(consumed))
		}
		t.source, t.destination = slices.Clone(t.content), make([]byte, len(t.content)+1000*random.IntN(2))
		m.transfers = append(m.transfers, t)
	}
	m.toSend, m.toPost = m.transfers, m.transfers
	return m
}

// step does one thing at random, and then checks what has completed.
func (m *model) step() error {
	steps := [...]func(*modelPath) error{m.send, m.post, m.sendMessage, m.sendPiece, m.deliverMessage, m.land, m.retire, m.reply, m.deliverReply, m.fireTimers}
	err := steps[m.random.IntN(len(steps))](&m.paths[m.random.IntN(len(m.paths))])
	return errors.Join(err, m.collect())
}

func (m *model) collect() error {
	for m.sender.NeedsCut() {
		m.sender.Cut(len(m.paths), 256*m.random.IntN(3), 512*m.random.IntN(2))
	}
	m.senderWork |= m.sender.TakeWork()
	m.receiverWork |= m.receiver.TakeWork()
	for i := 0; m.receiverWork&ResumePaths != 0 && i < len(m.paths); i++ {
		m.paths[i].stream.Resume()
	}
	m.receiverWork &^= ResumePaths
	var err error
	m.sending = slices.DeleteFunc(m.sending, func(t *transfer) bool {
		if t.sent = t.send.Done(); t.sent {
			fill(t.source)
		}
		return t.sent
	})
	m.receiving = slices.DeleteFunc(m.receiving, func(t *transfer) bool {
		if t.received = t.receive.Done(); t.received {
			var sizes [MaxGroup]int32
			if t.receive.Sizes(&sizes); !bytes.Equal(t.destination[:sizes[0]], t.content) {
				err = fmt.Errorf("a message of %d bytes arrived wrong, as %d", len(t.content), sizes[0])
			}
			fill(t.destination)
		}
		return t.received
	})
	return err
}

func fill(b []byte) { copy(b, bytes.Repeat([]byte{consumed}, len(b))) }

func (m *model) finished() bool {
	return len(m.toSend)+len(m.toPost)+len(m.sending)+len(m.receiving) == 0 && !m.sender.Busy()
}

func (m *model) send(*modelPath) error {
	if len(m.toSend) == 0 || len(m.sending) == MaxSends {
		return nil
	}
	t := m.toSend[0]
	m.toSend, m.sending = m.toSend[1:], append(m.sending, t)
	err := m.sender.Send(&t.send, &mr.Buffer{}, t.source, t.tag)
	if err == nil && m.sender.work&Reset != 0 {
		m.sender.work &^= Reset
		return m.rewind()
	}
	return err
}

// post lags behind in a long run, so that credit runs out.
func (m *model) post(*modelPath) error {
	if len(m.toPost) == 0 || len(m.receiving) == m.window || len(m.toSend) > 200 {
		return nil
	}
	t := m.toPost[0]
	m.toPost, m.receiving = m.toPost[1:], append(m.receiving, t)
	t.receive.Start(1)
	return m.receiver.Post(&t.receive, &mr.Buffer{}, t.destination, t.tag)
}

func (m *model) sendMessage(*modelPath) error {
	var op Op
	switch primary := &m.paths[0]; {
	case m.senderWork&PostMessage == 0:
	case m.sender.NextSmall(&op):
		primary.messages = append(primary.messages, slices.Clone(op.Data))
		op.ReleaseMessage()
	case m.sender.HasReady():
		primary.messages = append(primary.messages, new(m.sender.NextReady()).Encode(make([]byte, wire.HeaderSize)))
	default:
		m.senderWork &^= PostMessage
	}
	return nil
}

func (m *model) sendPiece(p *modelPath) error {
	var op Op
	switch {
	case !m.sender.HasPieces() || m.placed && (p == &m.paths[0] || len(p.pieces) > 2):
		return nil
	case m.placed:
		m.sender.NextPlaced(&op)
		op.Data, p.completed = slices.Clone(op.Data), append(p.completed, op.Hold)
		op.Hold = Hold{}
	default:
		m.sender.NextWrite(&op, 0)
	}
	p.pieces = append(p.pieces, op)
	return nil
}

// place reads as a socket does, and stays paused until the receiver says otherwise.
func (m *model) place(p *modelPath) error {
	if p.stream.Paused() {
		return nil
	}
	into, err := m.receiver.Place(&p.stream, &p.pieces[0].Piece)
	if into == nil {
		return err
	}
	copy(into, p.pieces[0].Data)
	p.pieces = p.pieces[1:]
	return m.receiver.HandlePlaced(&p.stream, &p.acks)
}

func (m *model) deliverMessage(p *modelPath) error {
	if len(p.messages) == 0 {
		return nil
	}
	encoded := p.messages[0]
	p.messages = p.messages[1:]
	return m.receive(encoded)
}

func (m *model) receive(encoded []byte) error {
	var message wire.DataMsg
	if err := message.Decode(encoded); err != nil {
		return err
	}
	if message.Kind == wire.Small {
		return m.receiver.HandleSmall(&message)
	}
	return m.receiver.HandleReady(message.Key, int(message.Number))
}

// land reads the piece only now, as a NIC may.
func (m *model) land(p *modelPath) error {
	if len(p.pieces) == 0 {
		return nil
	}
	if m.placed {
		return m.place(p)
	}
	i := m.random.IntN(len(p.pieces))
	op := p.pieces[i]
	p.pieces, p.completed = slices.Delete(p.pieces, i, i+1), append(p.completed, op.Hold)
	copy(m.transfers[op.Target.Key].destination[op.Target.Address:], op.Data)
	_, err := m.receiver.HandlePiece(op.ID, len(op.Data), &p.acks)
	return err
}

func (m *model) retire(p *modelPath) error {
	if len(p.completed) > 0 {
		m.sender.RetirePiece(p.completed[0], true)
		p.completed = p.completed[1:]
	}
	return nil
}

func (m *model) reply(p *modelPath) error {
	primary := p == &m.paths[0]
	if !p.acks.Due() && (!primary || m.receiverWork&PostMessage == 0) {
		return nil
	}
	var ack wire.AckMsg
	if m.receiver.NextAck(&ack, &p.acks, &p.stream, primary, 1); primary && !m.receiver.AckDue() {
		m.receiverWork &^= PostMessage
	}
	for i := range ack.Grants {
		request := m.receiver.Granted(&ack.Grants[i]).Receive
		ack.Grants[i].Targets[0].Key = uint64(slices.IndexFunc(m.transfers, func(t *transfer) bool { return &t.receive == request }))
	}
	p.replies = append(p.replies, ack.Encode(make([]byte, wire.MaxAckMsg)))
	p.acks.Posted()
	return nil
}

func (m *model) deliverReply(p *modelPath) error {
	if len(p.replies) == 0 {
		return nil
	}
	var ack wire.AckMsg
	err := ack.Decode(p.replies[0])
	p.replies = p.replies[1:]
	return errors.Join(err, m.sender.HandleAck(&ack))
}

func (m *model) fireTimers(*modelPath) error {
	if m.senderWork&StartTimer != 0 {
		m.senderWork &^= StartTimer
		m.sender.OnTimer()
	}
	if m.receiverWork&StartTimer != 0 {
		m.receiverWork &^= StartTimer
		m.receiver.OnTimer()
	}
	return nil
}

// fence loses all that is on its way.
func (m *model) fence() {
	for i := range m.paths {
		p := &m.paths[i]
		p.acks.Abandon()
		for _, op := range p.pieces {
			if op.IsPiece() {
				p.completed = append(p.completed, op.Hold)
			}
		}
		for _, piece := range p.completed {
			m.sender.RetirePiece(piece, false)
		}
		*p = modelPath{}
	}
}

// rewind recovers as the engine does. A new primary path is served at once.
func (m *model) rewind() error {
	m.sender.Pause()
	err := m.deliverReply(&m.paths[0]) // one that was in the queue already
	m.fence()
	m.senderWork, m.receiverWork = m.senderWork|PostMessage, m.receiverWork|PostMessage
	return errors.Join(err, m.sender.Rewind(m.receiver.Rewind()), m.collect())
}
