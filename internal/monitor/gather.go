package monitor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/host/sysroot"
	"weft/internal/log"
)

const (
	// queryTimeout is how long a process has to answer.
	queryTimeout = time.Second
	// maxSnapshot holds the flows and waits of tens of thousands of peers.
	maxSnapshot = 32 << 20
	maxParallel = 32
	// jobTimeout is how long a process has to gather its job.
	jobTimeout = 15 * time.Second
)

// Gather queries every process in this network namespace that the user may see.
func Gather() ([]Snapshot, error) {
	addresses, err := Addresses()
	return queryEach(addresses, func(address Address) (Snapshot, bool) { return query(address, queryTimeout) }), err
}

func queryEach(addresses []Address, query func(Address) (s Snapshot, found bool)) []Snapshot {
	var (
		snapshots []Snapshot
		mu        sync.Mutex
		queries   sync.WaitGroup
	)
	slots := make(chan struct{}, maxParallel)
	for _, address := range addresses {
		slots <- struct{}{}
		queries.Go(func() {
			defer func() { <-slots }()
			if snapshot, found := query(address); found {
				mu.Lock()
				defer mu.Unlock()
				snapshots = append(snapshots, snapshot)
			}
		})
	}
	queries.Wait()
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return a.Process.Compare(b.Process) })
	return snapshots
}

// A listening socket's line of /proc/net/unix.
var listenerPattern = regexp.MustCompile(`(?m)^\S+ \S+ \S+ 00010000 0001 \S+ +\d+ (@weft/[!-~]+)$`)

// Addresses lists the processes in this network namespace that offer snapshots.
func Addresses() ([]Address, error) {
	var table []byte
	file, err := sysroot.Live.Open("/proc/net/unix")
	if err == nil {
		defer file.Close()
		table, err = io.ReadAll(file)
	}
	if err != nil {
		return nil, fmt.Errorf("look for processes that use weft: %w", err)
	}
	return listeners(string(table)), nil
}

func listeners(table string) (found []Address) {
	for _, match := range listenerPattern.FindAllStringSubmatch(table, -1) {
		found = append(found, Address(match[1]))
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// query returns a process's snapshot, or one that says why it gave none. A
// process that has ended, or is another user's, is not found.
func query(address Address, timeout time.Duration) (s Snapshot, found bool) {
	conn, s := dial(address, maySee)
	if s.State != Running {
		return s, s.State == Stopped || s.State == Silent
	}
	defer conn.close()
	text, err := conn.ask(wantsSnapshot, maxSnapshot, timeout)
	var answer Snapshot
	if err == nil {
		if err = json.Unmarshal(text, &answer); err != nil {
			err = fmt.Errorf("its answer is no snapshot: %w", err)
		} else {
			err = answer.Clean()
		}
	}
	switch {
	case errors.Is(err, unix.ECONNRESET) && !isOffered(address):
		return s, false // it ended while the call waited
	case err != nil:
		return silent(s, err), true
	case answer.Process.ID != s.Process.ID || answer.Copy != s.Copy:
		return silent(s, errors.New("it answered in another process's name")), true
	}
	answer.State, answer.UID, answer.Problem = Running, s.UID, ""
	return answer, true
}

func isOffered(address Address) bool {
	all, _ := Addresses() // without the list, take the process for gone
	return slices.Contains(all, address)
}

// QueryJob has a process gather the snapshots of its whole job.
func QueryJob(address Address) ([]byte, error) {
	conn, s := dial(address, maySee)
	if s.State != Running {
		return nil, errors.New("it does not run")
	}
	defer conn.close()
	gathered, err := conn.ask(wantsJob, MaxNote, jobTimeout)
	return bytes.TrimPrefix(gathered, []byte("\n")), err
}

// SendNote hands a note to a process of the same user. It returns Running if that went well, and
// otherwise the state of the process, which is empty for another user's.
func SendNote(to Address, note []byte) State {
	conn, s := dial(to, IsOwnUser)
	if s.State != Running {
		return s.State
	}
	defer conn.close()
	if conn.write(append([]byte{bringsNote}, note...), time.Now().Add(callTimeout)) != nil {
		return Silent
	}
	return Running
}

// dial returns an open socket only with the state Running. The state is empty if the owner is not allowed.
func dial(address Address, isAllowed func(uid uint32) bool) (conn socket, s Snapshot) {
	s = Snapshot{Format: Format, Time: time.Now(), UID: -1}
	var isValid bool
	if s.Process, s.Copy, isValid = address.Parse(); !isValid {
		return 0, s
	}
	conn, err := newSocket()
	if err != nil {
		return 0, silent(s, err)
	}
	if err = unix.SetNonblock(int(conn), true); err == nil {
		err = unix.Connect(int(conn), &unix.SockaddrUnix{Name: string(address)})
	}
	switch owner, unknown := conn.owner(); {
	case errors.Is(err, unix.ECONNREFUSED):
		s.State = Died
	case errors.Is(err, unix.EAGAIN):
		s = backlogged(s, isAllowed)
	case err != nil:
		s = silent(s, err)
	case unknown != nil || !isAllowed(owner.Uid):
	case IsStopped(int(owner.Pid)):
		s.State, s.UID = Stopped, int(owner.Uid)
	default:
		s.State, s.UID = Running, int(owner.Uid)
		return conn, s
	}
	conn.close()
	return 0, s
}

func maySee(uid uint32) bool { return os.Geteuid() == 0 || IsOwnUser(uid) }

func silent(s Snapshot, cause error) Snapshot {
	s.State, s.Problem = Silent, log.Excerpt(cause.Error(), MaxNotice)
	return s
}

// backlogged describes a process that has left so many calls waiting that the
// kernel takes no more, and so does not say whose it is.
func backlogged(s Snapshot, isAllowed func(uid uint32) bool) Snapshot {
	var process unix.Stat_t
	if unix.Stat(fmt.Sprint("/proc/", s.Process.PID), &process) == nil {
		if !isAllowed(process.Uid) {
			return s
		}
		if IsStopped(s.Process.PID) {
			s.State, s.UID = Stopped, int(process.Uid)
			return s
		}
	}
	return silent(s, errors.New("it has long taken no call; it may be frozen or out of descriptors"))
}

func (s socket) ask(request byte, limit int, timeout time.Duration) ([]byte, error) {
	deadline := time.Now().Add(timeout)
	_ = s.write([]byte{request}, deadline) // the read meets the same end
	switch answer, err := s.readAll(limit, deadline); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("no answer in %v; it may be frozen or out of descriptors", timeout)
	case errors.Is(err, errTooLong):
		return nil, fmt.Errorf("its answer is over %d MiB", limit>>20)
	case len(answer) == 0:
		return nil, fmt.Errorf("it hung up; it answers only its own user and the root of its user namespace: %w", unix.ECONNRESET)
	default:
		return answer, nil
	}
}
