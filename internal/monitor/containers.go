package monitor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// CheckContainerAccess says why this process cannot enter other network namespaces, if it cannot.
func CheckContainerAccess() error {
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_SYS_PTRACE
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("read this process's capabilities: %w", err)
	}
	if os.Geteuid() != 0 || sets[0].Effective&needed != needed {
		return errors.New("looking into containers takes root, with CAP_SYS_ADMIN and CAP_SYS_PTRACE")
	}
	return nil
}

// GatherContainers is Gather for the network namespaces of all processes in /proc.
func GatherContainers() ([]Snapshot, error) {
	processes, err := filepath.Glob("/proc/[0-9]*")
	var addresses []Address
	namespaces, seen := map[Address]*os.File{}, map[uint64]bool{}
	for _, process := range processes {
		namespace, err := os.Open(process + "/ns/net")
		if err != nil {
			continue // it has ended
		}
		var file unix.Stat_t
		if unix.Fstat(int(namespace.Fd()), &file) != nil || seen[file.Ino] {
			namespace.Close()
			continue
		}
		defer namespace.Close()
		table, err := os.ReadFile(process + "/net/unix")
		seen[file.Ino] = err == nil
		for _, address := range listeners(string(table)) {
			if namespaces[address] == nil {
				addresses, namespaces[address] = append(addresses, address), namespace
			}
		}
	}
	return queryEach(addresses, func(address Address) (Snapshot, bool) { return queryIn(namespaces[address], address) }), err
}

// queryIn moves its thread into a network namespace for the time of a query.
func queryIn(namespace *os.File, address Address) (s Snapshot, found bool) {
	runtime.LockOSThread()
	own, err := os.Open("/proc/thread-self/ns/net")
	if err == nil {
		defer own.Close()
		err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
	}
	if err != nil {
		runtime.UnlockOSThread()
		s.Process, s.Copy, found = address.Parse()
		return silent(s, fmt.Errorf("enter its network namespace: %w", err)), found
	}
	s, found = query(address, queryTimeout)
	// A thread that cannot return stays locked, and so ends with its goroutine.
	if unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) == nil {
		runtime.UnlockOSThread()
	}
	return s, found
}
