package monitor

import (
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"

	"weft/internal/wire"
)

// Address is the name of a process's socket. It says who listens, since a
// stopped process cannot.
type Address string

const maxAddress = 107

var (
	addressPattern = regexp.MustCompile(`^@weft/(\w+)/(\w+)/(\d+)/(\d*)/(.*)$`)
	// A listening socket's line of /proc/net/unix.
	listenerPattern = regexp.MustCompile(`(?m)^\S+ \S+ \S+ 00010000 0001 \S+ +\d+ (@weft/[!-~]+)$`)
)

func newAddress(p wire.Process, libraryCopy string) Address {
	name := fmt.Sprintf("@weft/%s/%s/%d/%s/%s", p.ID, libraryCopy, p.PID, p.Rank, url.PathEscape(p.Host))
	return Address(name[:min(len(name), maxAddress)])
}

func (a Address) parse() (p wire.Process, libraryCopy string, ok bool) {
	parts := addressPattern.FindStringSubmatch(string(a))
	if parts == nil {
		return p, "", false
	}
	host, err := url.PathUnescape(parts[5])
	if err != nil {
		host = parts[5] // cut short within an escape
	}
	pid, err := strconv.Atoi(parts[3])
	return wire.Process{ID: parts[1], Host: host, PID: pid, Rank: parts[4]}.Clean(), parts[2], err == nil
}

// Find lists the processes in this network namespace that offer snapshots.
func Find() ([]Address, error) {
	table, err := os.ReadFile("/proc/net/unix")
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
