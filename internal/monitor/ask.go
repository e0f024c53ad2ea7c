package monitor

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/log"
)

const (
	// Patience is how long a process has to answer.
	Patience = time.Second
	// maxSnapshot holds the flows and waits of tens of thousands of peers.
	maxSnapshot = 32 << 20
	mostAtOnce  = 32
)

// Gather asks every process in this network namespace that the user may see.
func Gather() ([]Snapshot, error) {
	addresses, err := Find()
	var (
		snapshots []Snapshot
		mu        sync.Mutex
		asking    sync.WaitGroup
	)
	turns := make(chan struct{}, mostAtOnce)
	for _, address := range addresses {
		turns <- struct{}{}
		asking.Go(func() {
			defer func() { <-turns }()
			if snapshot, found := Ask(address, Patience); found {
				mu.Lock()
				defer mu.Unlock()
				snapshots = append(snapshots, snapshot)
			}
		})
	}
	asking.Wait()
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return a.Process.Compare(b.Process) })
	return snapshots, err
}

// Ask returns a process's snapshot, or one that says why it gave none. A
// process that has ended, or is another user's, is not found.
func Ask(address Address, patience time.Duration) (s Snapshot, found bool) {
	s = Snapshot{Format: Format, Time: time.Now(), State: Silent, UID: -1}
	if s.Process, s.Copy, found = address.parse(); !found {
		return s, false
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: string(address)})
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return s, false
	case errors.Is(err, unix.EAGAIN):
		return s.backlogged()
	case err != nil:
		return s.silent(err), true
	}
	defer conn.Close()
	owner, err := ownerOf(conn)
	if err != nil || !maySee(owner.Uid) {
		return s, false
	}
	if s.UID = int(owner.Uid); isStopped(int(owner.Pid)) {
		s.State = Stopped
		return s, true
	}
	answer, err := read(conn, patience)
	switch {
	case errors.Is(err, unix.ECONNRESET):
		return s, false // it ended while the call waited
	case err != nil:
		return s.silent(err), true
	case answer.Process.ID != s.Process.ID || answer.Copy != s.Copy:
		return s.silent(errors.New("it answered in another process's name")), true
	}
	answer.State, answer.UID, answer.Problem = Running, s.UID, ""
	return answer, true
}

func maySee(uid uint32) bool { return os.Geteuid() == 0 || isOwnUser(uid) }

func (s Snapshot) silent(cause error) Snapshot {
	s.Problem = log.Excerpt(cause.Error(), MaxNotice)
	return s
}

// backlogged describes a process that has left so many calls waiting that the
// kernel takes no more, and so does not say whose it is.
func (s Snapshot) backlogged() (_ Snapshot, found bool) {
	var process unix.Stat_t
	if unix.Stat(fmt.Sprint("/proc/", s.Process.PID), &process) == nil {
		if !maySee(process.Uid) {
			return s, false
		}
		if isStopped(s.Process.PID) {
			s.State, s.UID = Stopped, int(process.Uid)
			return s, true
		}
	}
	return s.silent(errors.New("it has long taken no call; it may be frozen or out of descriptors")), true
}

func ownerOf(conn *net.UnixConn) (owner *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) { owner, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return owner, errors.Join(closed, err)
}

func read(conn *net.UnixConn, patience time.Duration) (s Snapshot, err error) {
	if err := conn.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return s, err
	}
	bounded := &io.LimitedReader{R: conn, N: maxSnapshot}
	switch err := json.NewDecoder(bounded).Decode(&s); {
	case err == nil:
		return s, s.Clean()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return s, fmt.Errorf("no answer in %v; it may be frozen or out of descriptors", patience)
	case bounded.N == 0:
		return s, fmt.Errorf("its answer is over %d MiB", maxSnapshot>>20)
	case errors.Is(err, io.EOF):
		return s, errors.New("it hung up; it answers only its own user and the root of its user namespace")
	default:
		return s, fmt.Errorf("its answer is no snapshot: %w", err)
	}
}
