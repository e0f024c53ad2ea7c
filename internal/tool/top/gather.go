package top

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/log"
	"weft/internal/monitor"
)

const (
	// queryTimeout is how long a process has to answer.
	queryTimeout = time.Second
	// maxSnapshot holds the flows and waits of tens of thousands of peers.
	maxSnapshot = 32 << 20
	maxParallel = 32
)

// Gather queries every process in this network namespace that the user may see.
func Gather() ([]monitor.Snapshot, error) {
	addresses, err := findAddresses()
	var (
		snapshots []monitor.Snapshot
		mu        sync.Mutex
		queries   sync.WaitGroup
	)
	slots := make(chan struct{}, maxParallel)
	for _, address := range addresses {
		slots <- struct{}{}
		queries.Go(func() {
			defer func() { <-slots }()
			if snapshot, found := query(address, queryTimeout); found {
				mu.Lock()
				defer mu.Unlock()
				snapshots = append(snapshots, snapshot)
			}
		})
	}
	queries.Wait()
	slices.SortFunc(snapshots, func(a, b monitor.Snapshot) int { return a.Process.Compare(b.Process) })
	return snapshots, err
}

// A listening socket's line of /proc/net/unix.
var listenerPattern = regexp.MustCompile(`(?m)^\S+ \S+ \S+ 00010000 0001 \S+ +\d+ (@weft/[!-~]+)$`)

// findAddresses lists the processes in this network namespace that offer snapshots.
func findAddresses() ([]monitor.Address, error) {
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, fmt.Errorf("look for processes that use weft: %w", err)
	}
	return listeners(string(table)), nil
}

func listeners(table string) (found []monitor.Address) {
	for _, match := range listenerPattern.FindAllStringSubmatch(table, -1) {
		found = append(found, monitor.Address(match[1]))
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// query reslots a process's snapshot, or one that says why it gave none. A
// process that has ended, or is another user's, is not found.
func query(address monitor.Address, timeout time.Duration) (s monitor.Snapshot, found bool) {
	s = monitor.Snapshot{Format: monitor.Format, Time: time.Now(), State: monitor.Silent, UID: -1}
	if s.Process, s.Copy, found = address.Parse(); !found {
		return s, false
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: string(address)})
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return s, false
	case errors.Is(err, unix.EAGAIN):
		return backlogged(s)
	case err != nil:
		return silent(s, err), true
	}
	defer conn.Close()
	owner, err := ownerOf(conn)
	if err != nil || !maySee(owner.Uid) {
		return s, false
	}
	if s.UID = int(owner.Uid); monitor.IsStopped(int(owner.Pid)) {
		s.State = monitor.Stopped
		return s, true
	}
	answer, err := readSnapshot(conn, timeout)
	switch {
	case errors.Is(err, unix.ECONNRESET):
		return s, false // it ended while the call waited
	case err != nil:
		return silent(s, err), true
	case answer.Process.ID != s.Process.ID || answer.Copy != s.Copy:
		return silent(s, errors.New("it answered in another process's name")), true
	}
	answer.State, answer.UID, answer.Problem = monitor.Running, s.UID, ""
	return answer, true
}

func maySee(uid uint32) bool { return os.Geteuid() == 0 || monitor.IsOwnUser(uid) }

func silent(s monitor.Snapshot, cause error) monitor.Snapshot {
	s.Problem = log.Excerpt(cause.Error(), monitor.MaxNotice)
	return s
}

// backlogged describes a process that has left so many calls waiting that the
// kernel takes no more, and so does not say whose it is.
func backlogged(s monitor.Snapshot) (_ monitor.Snapshot, found bool) {
	var process unix.Stat_t
	if unix.Stat(fmt.Sprint("/proc/", s.Process.PID), &process) == nil {
		if !maySee(process.Uid) {
			return s, false
		}
		if monitor.IsStopped(s.Process.PID) {
			s.State, s.UID = monitor.Stopped, int(process.Uid)
			return s, true
		}
	}
	return silent(s, errors.New("it has long taken no call; it may be frozen or out of descriptors")), true
}

func ownerOf(conn *net.UnixConn) (owner *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) { owner, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return owner, errors.Join(closed, err)
}

func readSnapshot(conn *net.UnixConn, timeout time.Duration) (s monitor.Snapshot, err error) {
	if err := conn.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return s, err
	}
	bounded := &io.LimitedReader{R: conn, N: maxSnapshot}
	switch err := json.NewDecoder(bounded).Decode(&s); {
	case err == nil:
		return s, s.Clean()
	case errors.Is(err, os.ErrDeadlineExceeded):
		return s, fmt.Errorf("no answer in %v; it may be frozen or out of descriptors", timeout)
	case bounded.N == 0:
		return s, fmt.Errorf("its answer is over %d MiB", maxSnapshot>>20)
	case errors.Is(err, io.EOF):
		return s, errors.New("it hung up; it answers only its own user and the root of its user namespace")
	default:
		return s, fmt.Errorf("its answer is no snapshot: %w", err)
	}
}
