package cluster

// Both ends of a new connection prove that they have the key, without sending it. What follows is not protected.

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"time"

	"weft/internal/tool/child"
)

const (
	program         = "weft doctor"
	protocolVersion = 1

	greetingLimit = 10 * time.Second
	maxGreeting   = 2 << 10
	// maxUngreeted bounds the connections that strangers can hold open at once.
	maxUngreeted = 512
)

var (
	errWrongKey     = errors.New("has another " + EnvToken + ", or is of another job, or only one end has --cluster")
	errWrongVersion = errors.New("speaks another version of the check's protocol; run the same weft on all hosts")
)

// task is how a process introduces itself.
type task struct {
	Rank int    `json:"rank"`
	Name string `json:"name"`
	// Place is the same for the tasks that share a host's NICs.
	Place string `json:"place"`
}

// greeting is each message of the handshake. Every protocol version keeps its first two fields.
type greeting struct {
	Program  string `json:"program"`
	Protocol int    `json:"protocol"`
	Nonce    string `json:"nonce,omitzero"`
	Proof    []byte `json:"proof,omitzero"`
	Task     task   `json:"task,omitzero"`
}

// credentials is what a process needs for a handshake.
type credentials struct {
	key  string
	self task
}

func (c credentials) proof(role, calleeNonce, callerNonce string) []byte {
	mac := hmac.New(sha256.New, []byte(c.key))
	fmt.Fprintf(mac, "%q %q %q", role, calleeNonce, callerNonce)
	return mac.Sum(nil)
}

// greet sends a greeting and returns the next. Its errors read as the predicate of a sentence about the other end.
func greet(ctx context.Context, l child.Link, ours greeting) (greeting, error) {
	if err := sendGreeting(l, ours); err != nil {
		return greeting{}, err
	}
	return receiveGreeting(ctx, l)
}

func sendGreeting(l child.Link, g greeting) error {
	g.Program, g.Protocol = program, protocolVersion
	return child.Send(l, g)
}

func receiveGreeting(ctx context.Context, l child.Link) (greeting, error) {
	theirs, err := child.Receive[greeting](ctx, l, greetingLimit)
	switch {
	case err != nil:
	case theirs.Program != program:
		err = child.ErrGarbled
	case theirs.Protocol != protocolVersion:
		err = errWrongVersion
	}
	theirs.Task.Name = hostName(theirs.Task.Name)
	return theirs, err
}

// peer is a connection whose handshake has passed.
type peer struct {
	link child.Link
	task
}

// call is the handshake of the end that has dialed. It proves itself first, so that a stranger gets nothing to guess the key from.
func (c credentials) call(ctx context.Context, conn net.Conn) (peer, error) {
	l, nonce := child.NewLink(conn, maxMessage), rand.Text()
	challenge, err := receiveGreeting(ctx, l)
	if errors.Is(err, errWrongVersion) {
		_ = sendGreeting(l, greeting{}) // so that it can say why
	}
	if err != nil {
		return peer{}, err
	}
	theirs, err := greet(ctx, l, greeting{Nonce: nonce, Proof: c.proof("caller", challenge.Nonce, nonce), Task: c.self})
	if err == nil && !hmac.Equal(theirs.Proof, c.proof("callee", challenge.Nonce, nonce)) {
		err = errWrongKey
	}
	return peer{l, theirs.Task}, err
}

func (c credentials) answer(ctx context.Context, conn net.Conn) (peer, error) {
	l, nonce := child.NewLink(conn, maxGreeting), rand.Text()
	theirs, err := greet(ctx, l, greeting{Nonce: nonce})
	if err != nil {
		return peer{}, err
	}
	if !hmac.Equal(theirs.Proof, c.proof("caller", nonce, theirs.Nonce)) {
		_ = sendGreeting(l, greeting{}) // so that it can say why
		return peer{}, fmt.Errorf("calls itself %s, and %w", theirs.Task.Name, errWrongKey)
	}
	// The caller sends nothing until it has this, so the small buffer holds no more.
	return peer{child.NewLink(conn, maxMessage), theirs.Task}, sendGreeting(l, greeting{Proof: c.proof("callee", nonce, theirs.Nonce), Task: c.self})
}

// arrival is a caller that has passed, or the reason why one was turned away.
type arrival struct {
	peer
	err error
}

// accept greets callers side by side, so that a silent stranger keeps nobody out. It closes the listener when ctx ends.
func (c credentials) accept(ctx context.Context, listener net.Listener) <-chan arrival {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	arrivals, places := make(chan arrival), make(chan struct{}, maxUngreeted)
	admit := func(conn net.Conn) {
		defer func() { <-places }()
		caller, err := c.answer(ctx, conn)
		if err != nil {
			_ = conn.Close()
			err = fmt.Errorf("turned away %v, which %w", conn.RemoteAddr(), err)
		}
		select {
		case arrivals <- arrival{caller, err}:
		case <-ctx.Done():
			_ = conn.Close()
		}
	}
	go func() {
		for ctx.Err() == nil {
			conn, err := listener.Accept()
			if err != nil { // as when strangers have taken all descriptors
				time.Sleep(redialPause)
				continue
			}
			places <- struct{}{}
			go admit(conn)
		}
	}()
	return arrivals
}

const (
	dialLimit   = 5 * time.Second
	redialPause = 200 * time.Millisecond
)

// dial tries the addresses in turn for as long as wait, as the other end may start later.
func (c credentials) dial(ctx context.Context, addresses []string, wait time.Duration) (peer, error) {
	dialer := net.Dialer{Timeout: min(dialLimit, wait)}
	for turn, end := 0, time.Now().Add(wait); ; turn++ {
		address := addresses[turn%len(addresses)]
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if err == nil {
			var callee peer
			if callee, err = c.call(ctx, conn); err == nil {
				return callee, nil
			}
			_ = conn.Close()
			// Anything else is tried again: a busy leader may be slow to greet.
			err = fmt.Errorf("%s %w", address, err)
			if errors.Is(err, errWrongKey) || errors.Is(err, errWrongVersion) || errors.Is(err, child.ErrGarbled) {
				return peer{}, err
			}
		}
		if ctx.Err() != nil || time.Now().After(end) && turn+1 >= len(addresses) {
			return peer{}, err
		}
		time.Sleep(redialPause)
	}
}
