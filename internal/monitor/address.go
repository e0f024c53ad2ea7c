package monitor

import (
	"fmt"
	"net/url"
	"regexp"
	"strconv"

	"weft/internal/wire"
)

// Address is the name of a process's socket. It says who listens, since a
// stopped process cannot.
type Address string

const maxAddress = 107

var addressPattern = regexp.MustCompile(`^@weft/(\w+)/(\w+)/(\d+)/(\d*)/(.*)$`)

// NewAddress names the socket of one copy of the library in a process.
func NewAddress(p wire.Process, libraryCopy string) Address {
	name := fmt.Sprintf("@weft/%s/%s/%d/%s/%s", p.ID, libraryCopy, p.PID, p.Rank, url.PathEscape(p.Host))
	return Address(name[:min(len(name), maxAddress)])
}

// Parse undoes NewAddress.
func (a Address) Parse() (p wire.Process, libraryCopy string, ok bool) {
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
