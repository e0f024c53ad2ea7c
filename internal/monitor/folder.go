package monitor

// The event log's folder is often one setting for all of a cluster's users, below a folder
// where anyone can create things. So it is opened one name at a time, by descriptor.

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"weft/internal/sys"

	"golang.org/x/sys/unix"
)

const (
	maxLinks    = 40 // as in the kernel
	sharedWrite = unix.S_IWGRP | unix.S_IWOTH
)

var errForeignLink = errors.New("it is another user's link, in a place where others can write")

// OwnFolders finds where this user's events go if another user has taken path and keeps others out.
// That is path.UID, or if that is taken too, a folder that adds a random ending to it.
func OwnFolders(path string) (found []string) {
	usual := usualOwnFolder(path)
	candidates := []string{usual}
	entries, _ := os.ReadDir(filepath.Dir(path)) // the usual name needs no list
	for _, entry := range entries {
		if ending, isBeside := strings.CutPrefix(entry.Name(), filepath.Base(usual)+"."); isBeside {
			candidates = append(candidates, usual+"."+ending)
		}
	}
	return slices.DeleteFunc(candidates, func(candidate string) bool {
		var is unix.Stat_t
		return unix.Lstat(candidate, &is) != nil || is.Mode&unix.S_IFMT != unix.S_IFDIR || int(is.Uid) != os.Geteuid()
	})
}

func usualOwnFolder(path string) string { return fmt.Sprint(path, ".", os.Geteuid()) }

// openFolder returns a descriptor of a folder in which this user can make files. It makes
// what is missing of path, which is absolute. It needs two descriptors.
func openFolder(path string) (int, error) {
	w := walk{fd: -1}
	err := w.follow(path)
	if w.isShutOut(err) {
		// On NFS, the other user's job may be between making the folder and opening it to all.
		sys.Pause(100 * time.Millisecond)
		err = w.follow(path)
	}
	if w.isShutOut(err) && w.enterOwnFolder(w.taken) {
		err = nil
	}
	if err != nil {
		w.move(-1)
	}
	return w.fd, err
}

// walk is a position in the file system.
type walk struct {
	fd     int
	path   string
	folder unix.Stat_t
	// exposed says that the way here led through a folder where other users can write.
	exposed bool
	// taken is the last thing on the way that another user has made in such a folder.
	taken string
	// private is a folder to be made for this user alone.
	private string
}

func (w *walk) isShutOut(err error) bool {
	return w.taken != "" && (errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, errForeignLink))
}

// enterOwnFolder ends with a name that no other user can have taken beforehand.
func (w *walk) enterOwnFolder(taken string) bool {
	w.move(-1) // the search needs the descriptor
	usual := usualOwnFolder(taken)
	for _, w.private = range append(OwnFolders(taken), usual, fmt.Sprintf("%s.%016x", usual, sys.RandomUint64())) {
		if w.follow(w.private) == nil && int(w.folder.Uid) == os.Geteuid() {
			return true
		}
	}
	return false
}

func (w *walk) move(fd int) {
	if w.fd >= 0 {
		unix.Close(w.fd)
	}
	w.fd = fd
}

func (w *walk) follow(path string) error {
	w.move(unix.AT_FDCWD)
	w.exposed, w.taken, w.path, w.folder = false, "", "", unix.Stat_t{}
	for names, links := split(path), 0; len(names) > 0; {
		name := names[0]
		target, err := w.enter(name, len(names) == 1)
		if target != "" {
			if links++; links > maxLinks {
				err = unix.ELOOP
			}
		}
		if err != nil {
			return &os.PathError{Op: "mkdir", Path: filepath.Join(w.path, name), Err: err}
		}
		names = append(split(target), names[1:]...)
	}
	if err := unix.Faccessat(w.fd, ".", unix.W_OK|unix.X_OK, 0); err != nil {
		return &os.PathError{Op: "write to", Path: w.path, Err: err}
	}
	return nil
}

func split(path string) []string {
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	if filepath.IsAbs(path) {
		return append([]string{"/"}, names...)
	}
	return names
}

// enter moves into the folder called name, or returns where name leads if it is a link.
func (w *walk) enter(name string, isLast bool) (target string, err error) {
	fd, err := w.open(name)
	if errors.Is(err, unix.ENOENT) {
		fd, err = w.make(name, isLast)
	}
	if err != nil {
		return "", err
	}
	var found unix.Stat_t
	err = unix.Fstat(fd, &found)
	foreign := found.Uid != 0 && int(found.Uid) != os.Geteuid()
	if foreign && w.folder.Mode&sharedWrite != 0 {
		w.taken = filepath.Join(w.path, name)
	}
	if err == nil && found.Mode&unix.S_IFMT == unix.S_IFDIR {
		w.move(fd)
		if name == "/" {
			w.path = ""
		}
		w.path, w.folder, w.exposed = filepath.Join(w.path, name), found, w.exposed || found.Mode&sharedWrite != 0
		return "", nil
	}
	defer unix.Close(fd)
	switch {
	case err != nil:
		return "", err
	case found.Mode&unix.S_IFMT != unix.S_IFLNK:
		return "", unix.ENOTDIR
	case foreign && w.exposed:
		return "", errForeignLink
	}
	text := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(fd, "", text)
	return string(text[:max(n, 0)]), err
}

// open asks for a folder first, since only that starts an automount.
func (w *walk) open(name string) (int, error) {
	const flags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat(w.fd, name, flags|unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.ENOTDIR) {
		return unix.Openat(w.fd, name, flags, 0)
	}
	return fd, err
}

func (w *walk) make(name string, isLast bool) (int, error) {
	mode, exact := w.modeOf(name, isLast)
	if exact && w.makeAtOnce(name, mode) {
		return w.open(name)
	}
	switch err := unix.Mkdirat(w.fd, name, mode); {
	case errors.Is(err, unix.EEXIST): // another rank was quicker
	case err != nil:
		return -1, err
	case exact:
		w.undoUmask(name, mode)
	}
	return w.open(name)
}

// makeAtOnce gives a folder its name only when it has its mode. A process that is killed
// in between would shut the other users out for good. NFS cannot do this.
func (w *walk) makeAtOnce(name string, mode uint32) (made bool) {
	draft := fmt.Sprintf(".weft-%016x", sys.RandomUint64())
	if unix.Mkdirat(w.fd, draft, mode) != nil {
		return false
	}
	w.undoUmask(draft, mode)
	if made = unix.Renameat2(w.fd, draft, w.fd, name, unix.RENAME_NOREPLACE) == nil; !made {
		_ = unix.Unlinkat(w.fd, draft, unix.AT_REMOVEDIR) // an empty folder does no harm
	}
	return made
}

// undoUmask does its best: some file systems have no modes.
func (w *walk) undoUmask(name string, mode uint32) {
	if fd, err := unix.Openat(w.fd, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Fchmod(fd, mode|w.folder.Mode&unix.S_ISGID)
		unix.Close(fd)
	}
}

// modeOf opens a new folder to all who could have made it, so that it does not matter who came first.
// The sticky bit keeps each user's files from the others. Unless exact is set, the umask applies.
func (w *walk) modeOf(name string, isLast bool) (mode uint32, exact bool) {
	own := []string{os.Getenv("USER"), os.Getenv("LOGNAME"), strconv.Itoa(os.Geteuid())}
	switch parent := w.folder.Mode; {
	case filepath.Join(w.path, name) == w.private:
		return 0o700, true
	case slices.Contains(own, name):
		return 0o777, false
	case parent&unix.S_IWOTH != 0, isLast && os.Geteuid() == 0 && seesEveryUser(): // not an ordinary user who is a container's root
		return unix.S_ISVTX | 0o777, true
	case parent&unix.S_IWGRP != 0:
		return unix.S_ISVTX | 0o770 | parent&0o005, true
	case os.Geteuid() == 0:
		return 0o755, true
	}
	return 0o777, false
}
