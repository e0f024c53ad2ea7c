// Package story reads event logs, and tells what happened to one job from its first cause.
package story

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/log"
	"weft/internal/monitor"
	"weft/internal/wire"
)

const (
	// maxDepth reaches the files below a setting such as DIR/$USER/%h/%p.
	maxDepth = 4
	// maxEntries bounds the search, so that a wrong folder is given up soon.
	maxEntries = 1_000_000
	// maxFile leaves room for a copy whose line ends or encoding were changed.
	maxFile = 4 * monitor.MaxFile
)

// Notes takes what was skipped, and in which input.
type Notes interface {
	Add(input, format string, args ...any)
}

// Logs returns the paths that are folders, or have the name of an event log's file.
func Logs(paths []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		switch info, err := os.Stat(path); {
		case path == "-":
			return true
		case isLogName(path) || err == nil && info.IsDir():
			return false
		case err != nil:
			return len(ownFolders(path)) == 0
		}
		// Another user's file may have taken the path. The search lists a folder, so it is not made for each of many reports.
		return len(paths) > 1 || len(monitor.OwnFolders(path)) == 0
	})
}

func isLogName(path string) bool {
	matches, _ := filepath.Match(monitor.FilePattern, strings.TrimSuffix(filepath.Base(path), monitor.FullSuffix)) // the pattern is sound
	return matches
}

// ownFolders finds where this user's events went if another user had taken path or a folder above it.
func ownFolders(path string) (found []string) {
	if isLogName(path) {
		return nil
	}
	for path, _ = filepath.Abs(path); path != filepath.Dir(path); path = filepath.Dir(path) {
		found = append(found, monitor.OwnFolders(path)...)
	}
	return found
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// process is what the two ends of its files show of one process.
type process struct {
	wire.Process
	owner int
	job   string
	files []string
	// started is by its own clock. In a log of release 0.2.0 it is the time of the first event.
	started, first, last time.Time
	knowsStart           bool
}

// search finds the processes that have left files.
type search struct {
	notes     Notes
	processes map[identity]*process
	seen      map[[2]uint64]bool // device and inode
	entries   int
	// failed says that something of this user's own could not be read.
	failed bool
	// report is a file that may be a saved report.
	report string
}

// identity includes the file's owner, so that no user can add to another's story.
type identity struct {
	wire.Process
	owner int
}

func (s *search) add(path string, depth int) error {
	// A pipe would block the open. A link in a shared folder could lead root anywhere.
	flags := os.O_RDONLY | unix.O_NONBLOCK
	if depth > 0 {
		flags |= unix.O_NOFOLLOW
	}
	file, err := os.OpenFile(path, flags, 0)
	if err != nil {
		s.skip(path, depth, err)
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		s.skip(path, depth, err)
		return nil
	}
	stat := info.Sys().(*syscall.Stat_t)
	key := [2]uint64{stat.Dev, stat.Ino}
	if s.seen[key] {
		return nil
	}
	s.seen[key] = true
	if info.Mode().IsRegular() {
		s.addFile(file, info)
		return nil
	}
	entries, err := file.ReadDir(-1)
	if err != nil {
		s.skip(path, depth, err)
	}
	if s.entries += len(entries); s.entries > maxEntries {
		return fmt.Errorf("there are over %d files; name a folder that has fewer", maxEntries)
	}
	for _, entry := range entries {
		switch below, isFile := filepath.Join(path, entry.Name()), entry.Type().IsRegular(); {
		case entry.IsDir() && depth < maxDepth, isFile && isLogName(below):
			if err := s.add(below, depth+1); err != nil {
				return err
			}
		case isFile && isLogName(strings.TrimSuffix(below, filepath.Ext(below))):
			s.failed = true
			s.notes.Add(below, "skipped, as it is compressed or renamed")
		case isFile && depth == 0 && filepath.Ext(below) == ".json":
			s.report = below
		}
	}
	return nil
}

func (s *search) skip(path string, depth int, err error) {
	if info, _ := os.Lstat(path); depth > 0 && errors.Is(err, fs.ErrPermission) && info != nil && ownerOf(info) != os.Geteuid() {
		s.notes.Add(path, "skipped, as it is another user's")
		return
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	s.failed = true
	s.notes.Add(path, "skipped: %v", err)
}

// addFile reads only the first and the last event, as most files are of other jobs.
func (s *search) addFile(file *os.File, info fs.FileInfo) {
	if info.Size() > maxFile {
		s.failed = true
		s.notes.Add(file.Name(), "skipped, as it is over %d MiB", maxFile>>20)
		return
	}
	var first, last monitor.Event
	readEvents(file, func(e monitor.Event) bool { first, last = e, e; return false })
	if first.Kind == "" {
		s.failed = true
		s.notes.Add(file.Name(), "skipped, as it has no event")
		return
	}
	tail := max(info.Size()-3*monitor.MaxLine, 0)
	readEvents(io.NewSectionReader(file, tail, maxFile), func(e monitor.Event) bool { last = e; return true })
	if last.Process != first.Process {
		s.failed = true
		s.notes.Add(file.Name(), "skipped, as it joins the logs of several processes; give weft top the files as weft wrote them")
		return
	}

	who := identity{first.Process, ownerOf(info)}
	p := s.processes[who]
	if p == nil {
		p = &process{Process: who.Process, owner: who.owner, job: first.Job, knowsStart: first.Uptime > 0}
		s.processes[who] = p
	}
	if p.files == nil || first.Time.Before(p.first) {
		p.first, p.started = first.Time, first.Time.Add(-monitor.Duration(first.Uptime))
	}
	if p.files = append(p.files, file.Name()); last.Time.After(p.last) {
		p.last = last.Time
	}
}

// readEvents passes on each event, made safe to print, until visit returns false. It counts the other lines.
func readEvents(from io.Reader, visit func(monitor.Event) bool) (damaged int) {
	lines := bufio.NewScanner(config.Decode(io.LimitReader(from, maxFile)))
	lines.Buffer(nil, maxFile)
	for lines.Scan() {
		// A host that crashes can leave zeros where its last writes were.
		line := bytes.TrimSpace(bytes.Trim(lines.Bytes(), "\x00"))
		var e monitor.Event
		switch {
		case len(line) == 0:
		case json.Unmarshal(line, &e) != nil || e.Kind == "" || e.Time.IsZero():
			damaged++
		case !visit(clean(e)):
			return damaged
		}
	}
	if lines.Err() != nil {
		damaged++
	}
	return damaged
}

func clean(e monitor.Event) monitor.Event {
	const longestUptime = 1e9
	e.Process, e.Peer, e.Culprit = e.Clean(), e.Peer.Clean(), e.Culprit.Clean()
	e.Message, e.Uptime = log.Excerpt(e.Message, monitor.MaxLine), min(max(e.Uptime, 0), longestUptime)
	for _, name := range []*string{&e.Kind, &e.Job, &e.Call, (*string)(&e.Cause), (*string)(&e.PeerState)} {
		*name = log.Excerpt(*name, monitor.MaxJobID)
	}
	addFactsFromWording(&e)
	if e.Communicator != nil {
		s := monitor.Snapshot{Format: monitor.Format, Communicators: []monitor.Communicator{*e.Communicator}}
		if e.Communicator = nil; s.Clean() == nil && len(s.Communicators) == 1 {
			e.Communicator = &s.Communicators[0]
		}
	}
	return e
}
