package endpoint_test

// The traffic's data calls go to a comm's fast path first, as those of NCCL do.

import (
	"math/rand/v2"

	"weft/endpoint"
	"weft/endpoint/transport/memnet"
)

// bufferName is NCCL's handle for each end's only buffer.
const bufferName = 1

func (t *traffic) senderFastPath() *memnet.FastPath { return t.memory.FastPath(t.sender.FastPath()) }

func (t *traffic) receiverFastPath() *memnet.FastPath {
	return t.memory.FastPath(t.receiver.FastPath())
}

func (t *traffic) send(m *message) (endpoint.Request, error) {
	if id := t.senderFastPath().Post(bufferName, m.source, m.tag); id != 0 {
		return endpoint.Request(id), nil
	}
	return t.sender.Send(t.outBuffer, m.source, m.tag)
}

func (t *traffic) testSend(id endpoint.Request) (size int, done bool, err error) {
	size, done, taken := t.senderFastPath().Test(int(id))
	if !taken {
		return t.sender.Test(id)
	}
	t.sender.Poll()
	return size, done, nil
}

func (t *traffic) receive(group []*message) (endpoint.Request, error) {
	if len(group) == 1 {
		if id := t.receiverFastPath().Post(bufferName, group[0].destination, group[0].tag); id != 0 {
			return endpoint.Request(id), nil
		}
	}
	return t.receiver.Receive(t.postings(group))
}

func (t *traffic) testReceive(id endpoint.Request, sizes *[endpoint.MaxGroup]int32) (done bool, err error) {
	size, done, taken := t.receiverFastPath().Test(int(id))
	if !taken {
		_, done, err = t.receiver.Test(id, sizes)
		return done, err
	}
	sizes[0] = int32(size)
	t.receiver.Poll()
	return done, nil
}

// burst has an end finish all of its requests now and then, as NCCL does between two collectives.
type burst struct{ left int }

func (b *burst) mayPost(random *rand.Rand, unfinished int) bool {
	if b.left == 0 && unfinished == 0 {
		b.left = 1 + random.IntN(8)
	}
	if b.left == 0 {
		return false
	}
	b.left--
	return true
}
