package endpoint_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
	"weft/internal/protocol"
	"weft/internal/wire"
)

const (
	untouched = 0xEE // a receive buffer beyond its message
	consumed  = 0xDD // any buffer after its request is done
)

// message is one planned send and its receive.
type message struct {
	tag         int32
	content     []byte
	source      []byte
	destination []byte
}

type sentRequest struct {
	id      endpoint.Request
	message *message
}

type postedRequest struct {
	id    endpoint.Request
	group []*message
}

// traffic uses one comm as NCCL would, and checks every promise made to it.
type traffic struct {
	listener       *endpoint.Listener
	handle         [wire.HandleSize]byte
	memory         *memnet.Network
	from           *endpoint.Device
	gpu, gpuSource bool
	protocols      protocol.Terms

	sender              *endpoint.SendComm
	receiver            *endpoint.RecvComm
	sources, landing    []byte
	outBuffer, inBuffer *endpoint.Buffer

	messages         []*message
	toSend, toPost   []*message
	sending          []sentRequest
	receiving        []postedRequest
	closeWhenSent    bool
	lateReceives     bool
	inBursts         bool
	sends, receives  burst
	senderClosed     bool
	received, sentOK int

	// flushes says that the receiver asks for a flush of each group, as NCCL does before Hopper.
	flushes            bool
	flushing           []postedRequest
	ownRails, standbys []*memnet.Rail // the receiver's
}

// plan is messages of the given sizes, each with up to slack more room.
type plan struct {
	tags      int32
	slack     int
	sizes     []int
	protocols protocol.Terms
	// lateReceives has one posted only once the one before it is done.
	lateReceives bool
	// inBursts has both ends pause often, and seldom groups receives.
	inBursts   bool
	hostMemory bool // even where the device takes GPU memory
	gpuSource  bool
}

// withLL128 is what a job with no settings has. The zero value rules LL128 out.
var withLL128 = protocol.Terms{NoLL128: "set NCCL_PROTO=^LL128"}

func newTraffic(memory *memnet.Network, from, to *endpoint.Device, random *rand.Rand, p plan) (*traffic, error) {
	tags, slack, sizes := max(p.tags, 1), p.slack, p.sizes
	t := &traffic{memory: memory, from: from, gpu: to.GPU() && !p.hostMemory, gpuSource: p.gpuSource, protocols: p.protocols, lateReceives: p.lateReceives, inBursts: p.inBursts}
	total := 0
	for _, size := range sizes {
		total += size + slack
	}
	t.sources, t.landing = make([]byte, total), bytes.Repeat([]byte{untouched}, total)
	offset := 0
	for _, size := range sizes {
		m := &message{tag: random.Int32N(tags), source: t.sources[offset:][:size]}
		m.destination = t.landing[offset:][:size+random.IntN(slack+1)]
		for word := random.Uint64(); len(m.content) < size; word += 0x9E3779B97F4A7C15 {
			m.content = binary.LittleEndian.AppendUint64(m.content, word)
		}
		m.content = m.content[:size]
		copy(m.source, m.content)
		t.messages, offset = append(t.messages, m), offset+size+slack
	}
	t.toPost, t.toSend = t.messages, slices.Clone(t.messages)
	// Tags are offered in any order; each keeps its own.
	for range len(sizes) - 1 {
		if i := random.IntN(len(sizes) - 1); t.toSend[i].tag != t.toSend[i+1].tag {
			t.toSend[i], t.toSend[i+1] = t.toSend[i+1], t.toSend[i]
		}
	}
	var err error
	t.listener, t.handle, err = to.Listen(t.protocols)
	return t, err
}

// connect makes the comm and posts nothing.
func (t *traffic) connect(random *rand.Rand, wait func()) (err error) {
	for ; err == nil && (t.sender == nil || t.receiver == nil); wait() {
		if t.sender == nil {
			err = t.stepSender(random)
		}
		if t.receiver == nil && err == nil {
			err = t.stepReceiver(random)
		}
	}
	return err
}

func (t *traffic) sent() bool { return t.sentOK == len(t.messages) }

func (t *traffic) finished() bool {
	return t.sent() && t.received == len(t.messages) && len(t.flushing) == 0
}

// stepSender makes the sending rank's next call or two.
func (t *traffic) stepSender(random *rand.Rand) (err error) {
	switch {
	case t.sender == nil:
		if t.sender, err = t.from.Connect(&t.handle, transport.NoTrafficClass, t.protocols); t.sender != nil {
			if t.outBuffer, err = t.sender.Register(transport.Memory{Bytes: t.sources, GPU: t.gpuSource}); err == nil {
				t.outBuffer.SetName(bufferName)
			}
		}
		return err
	case t.sent() && t.closeWhenSent && !t.senderClosed:
		t.senderClosed = true
		return errors.Join(t.outBuffer.Deregister(), t.sender.Close())
	case len(t.toSend) > 0 && (!t.inBursts || t.sends.mayPost(random, len(t.sending))):
		m := t.toSend[0]
		id, err := t.send(m)
		if err != nil {
			return err
		}
		if id != endpoint.NoRequest {
			t.toSend, t.sending = t.toSend[1:], append(t.sending, sentRequest{id, m})
		}
	}
	if len(t.sending) == 0 {
		return nil
	}
	i := random.IntN(len(t.sending))
	m := t.sending[i].message
	size, done, err := t.testSend(t.sending[i].id)
	if done {
		if size != len(m.source) {
			return fmt.Errorf("a send of %d bytes reported %d", len(m.source), size)
		}
		copy(m.source, bytes.Repeat([]byte{consumed}, size))
		t.sending, t.sentOK = slices.Delete(t.sending, i, i+1), t.sentOK+1
	}
	return err
}

// stepReceiver makes the receiving rank's next call or two.
func (t *traffic) stepReceiver(random *rand.Rand) (err error) {
	if t.receiver == nil {
		if t.receiver, err = t.listener.Accept(); t.receiver != nil {
			if t.inBuffer, err = t.receiver.Register(transport.Memory{Bytes: t.landing, GPU: t.gpu}); err == nil {
				t.inBuffer.SetName(bufferName)
			}
		}
		return err
	}
	if err := t.testFlush(); err != nil {
		return err
	}
	count := 1 + random.IntN(endpoint.MaxGroup)
	if t.lateReceives {
		count = max(1-len(t.receiving), 0)
	}
	if t.inBursts && !t.receives.mayPost(random, len(t.receiving)) {
		count = 0
	} else if t.inBursts && random.IntN(50) > 0 {
		count = 1
	}
	if group := t.toPost[:min(count, len(t.toPost))]; len(group) > 0 {
		id, err := t.receive(group)
		if err != nil {
			return err
		}
		if id != endpoint.NoRequest {
			t.toPost, t.receiving = t.toPost[len(group):], append(t.receiving, postedRequest{id, group})
		}
	}
	if len(t.receiving) == 0 {
		return nil
	}
	var sizes [endpoint.MaxGroup]int32
	done, err := t.testReceive(t.receiving[0].id, &sizes)
	if !done {
		return err
	}
	for i, m := range t.receiving[0].group {
		size := len(m.content)
		if int(sizes[i]) != size || !bytes.Equal(m.destination[:size], m.content) || !all(m.destination[size:], untouched) {
			return fmt.Errorf("message %d, of %d bytes, arrived wrong, as %d", t.received, size, sizes[i])
		}
		if t.memory.Expects(m.destination) {
			return fmt.Errorf("message %d is done, and its receive is still posted", t.received)
		}
		copy(m.destination, bytes.Repeat([]byte{consumed}, len(m.destination)))
		t.received++
	}
	group := t.receiving[0].group
	if t.receiving = t.receiving[1:]; t.flushes {
		var id endpoint.Request
		id, err = t.receiver.Flush(t.postings(group))
		t.flushing = append(t.flushing, postedRequest{id, group})
	}
	return errors.Join(err, checkSeen(t.standbys, group))
}

func (t *traffic) postings(group []*message) (postings []endpoint.Posting) {
	for _, m := range group {
		postings = append(postings, endpoint.Posting{Buffer: t.inBuffer, Data: m.destination, Tag: m.tag})
	}
	return postings
}

func (t *traffic) testFlush() error {
	if len(t.flushing) == 0 {
		return nil
	}
	oldest := t.flushing[0]
	if oldest.id != endpoint.NoRequest {
		if _, done, err := t.receiver.Test(oldest.id, new([endpoint.MaxGroup]int32)); !done {
			return err
		}
	}
	t.flushing = t.flushing[1:]
	return checkSeen(t.ownRails, oldest.group)
}

func checkSeen(rails []*memnet.Rail, group []*message) error {
	for _, rail := range rails {
		if slices.ContainsFunc(group, func(m *message) bool { return rail.Unseen(m.destination) }) {
			return fmt.Errorf("a message was reported done before the GPU saw what %s wrote", rail.Info().Name)
		}
	}
	return nil
}

var errLateWrite = errors.New("a buffer was written after its receive was done")

func (t *traffic) checkNoLateWrite() error {
	for _, m := range t.messages[:t.received] {
		if !all(m.destination, consumed) {
			return errLateWrite
		}
	}
	return nil
}

func (t *traffic) close() error {
	return errors.Join(t.listener.Close(), t.sender.Close(), t.receiver.Close())
}

func all(b []byte, value byte) bool { return bytes.Count(b, []byte{value}) == len(b) }
