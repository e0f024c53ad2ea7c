//go:build root

package monitor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// None of these users has an entry in passwd. All are in one group, as on many clusters.
const root, alice, bob, team = 0, 61001, 61002, 61000

// as runs work on a thread that is another user's, and ends with it.
func as(uid, umask int, work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := unix.Unshare(unix.CLONE_FS)
		unix.Umask(umask)
		// The wrappers in unix would change every thread.
		for _, call := range [][2]uintptr{{unix.SYS_SETGROUPS, 0}, {unix.SYS_SETRESGID, team}, {unix.SYS_SETRESUID, uintptr(uid)}} {
			if _, _, errno := unix.RawSyscall(call[0], call[1], call[1], call[1]); errno != 0 {
				err = errno
			}
		}
		if err == nil {
			err = work()
		}
		done <- err
	}()
	return <-done
}

// sharedFolder makes a folder of root's that every user can reach.
func sharedFolder(t *testing.T, mode uint32) string {
	folder := t.TempDir()
	require.NoError(t, os.Chmod(filepath.Dir(folder), 0o755))
	require.NoError(t, os.Chown(folder, root, team))
	require.NoError(t, unix.Chmod(folder, mode))
	return folder
}

// logAs writes one event, and returns where it went.
func logAs(uid, umask int, directory string) (path string, err error) {
	f := newFile(directory, process)
	if err = as(uid, umask, func() error { return errors.Join(f.prepare(), f.append([]byte("event\n"))) }); err != nil {
		return "", err
	}
	defer unix.Close(f.folder)
	held := os.NewFile(uintptr(f.held), "")
	defer held.Close()
	return os.Readlink(fmt.Sprint("/proc/self/fd/", f.held))
}

func read(path string) func() error {
	return func() error { _, err := os.ReadFile(path); return err }
}

func TestEveryUserLogsWhoeverCameFirst(t *testing.T) {
	for name, c := range map[string]struct {
		parent      uint32
		first, mask int
		below       string
	}{
		"sticky":            {0o1777, alice, 0o022, "weft"},
		"a strict umask":    {0o1777, alice, 0o077, "weft/node01"},
		"no umask":          {0o777, alice, 0, "weft"},
		"a team's setgid":   {0o2770, alice, 0o027, "weft/events"},
		"root in /var/log":  {0o755, root, 0o077, "weft/events"},
		"made by the admin": {0o1733, alice, 0o022, ""},
	} {
		t.Run(name, func(t *testing.T) {
			directory := filepath.Join(sharedFolder(t, c.parent), c.below)
			first, err := logAs(c.first, c.mask, directory)
			require.NoError(t, err)
			second, err := logAs(bob, 0o022, directory)
			require.NoError(t, err)
			assert.Equal(t, []string{directory, directory}, []string{filepath.Dir(first), filepath.Dir(second)})
			require.NoError(t, as(bob, 0, read(second)))
			require.ErrorIs(t, as(bob, 0, read(first)), unix.EACCES)
			require.ErrorIs(t, as(alice, 0, read(second)), unix.EACCES)
			require.ErrorIs(t, as(bob, 0, func() error { return os.Remove(first) }), unix.EPERM)
		})
	}
}

// A job can be killed at any moment.
func TestAFolderHasItsModeAsSoonAsItHasItsName(t *testing.T) {
	shared := sharedFolder(t, 0o1777)
	watch, err := unix.InotifyInit1(unix.IN_NONBLOCK)
	require.NoError(t, err)
	defer unix.Close(watch)
	_, err = unix.InotifyAddWatch(watch, shared, unix.IN_ATTRIB)
	require.NoError(t, err)
	_, err = logAs(alice, 0o022, shared+"/events")
	require.NoError(t, err)
	changes := make([]byte, 4096)
	n, err := unix.Read(watch, changes)
	require.NoError(t, err)
	assert.NotContains(t, string(changes[:n]), "events")
	left, _ := os.ReadDir(shared)
	assert.Len(t, left, 1)
}

func TestAUsersOwnFoldersAreNotOpenedToOthers(t *testing.T) {
	t.Setenv("USER", "alice")
	shared := sharedFolder(t, 0o1777)
	_, err := logAs(alice, 0o022, shared+"/weft/alice/events")
	require.NoError(t, err)
	for _, folder := range []string{"/weft/alice", "/weft/alice/events"} {
		require.ErrorIs(t, as(bob, 0, func() error { return os.Mkdir(shared+folder+"/x", 0o700) }), unix.EACCES)
	}
	require.NoError(t, as(bob, 0, func() error { return os.Mkdir(shared+"/weft/bob", 0o700) }))
}

func TestWhatAnotherUserLeftInTheWayShutsNobodyOut(t *testing.T) {
	private := sharedFolder(t, 0o755)
	require.NoError(t, os.Chown(private, bob, team))
	link := func(path string) error { return os.Symlink(private, path) }
	for name, c := range map[string]struct {
		leave func(path string) error
		below string
		user  int
	}{
		"a folder of release 0.2.0": {func(path string) error { return os.Mkdir(path, 0o777) }, "", bob},
		"a closed folder above":     {func(path string) error { return os.Mkdir(path, 0o700) }, "/node01", bob},
		"a file":                    {func(path string) error { return os.WriteFile(path, nil, 0o666) }, "", bob},
		"a link":                    {link, "", bob},
		"a link, for root":          {link, "/node01", root},
	} {
		t.Run(name, func(t *testing.T) {
			taken := sharedFolder(t, 0o1777) + "/weft"
			require.NoError(t, as(alice, 0o022, func() error { return c.leave(taken) }))
			path, err := logAs(c.user, 0, taken+c.below)
			require.NoError(t, err)
			assert.Equal(t, fmt.Sprint(taken, ".", c.user), filepath.Dir(path))
			require.ErrorIs(t, as(alice, 0, read(filepath.Dir(path))), unix.EACCES)
			written, _ := os.ReadDir(private)
			assert.Empty(t, written)
		})
	}
}

func TestAUserWhoseOwnFolderIsTakenTooStillLogs(t *testing.T) {
	taken := sharedFolder(t, 0o1777) + "/weft"
	usual := fmt.Sprint(taken, ".", bob)
	require.NoError(t, as(alice, 0, func() error {
		return errors.Join(os.Symlink("/", taken), os.Mkdir(usual, 0o777), os.Mkdir(usual+".0", 0o777))
	}))
	first, err := logAs(bob, 0, taken)
	require.NoError(t, err)
	second, err := logAs(bob, 0, taken)
	require.NoError(t, err)
	var found []string
	require.NoError(t, as(bob, 0, func() error { found = OwnFolders(taken); return nil }))
	assert.Equal(t, []string{filepath.Dir(first)}, found)
	assert.Equal(t, filepath.Dir(first), filepath.Dir(second))
	require.ErrorIs(t, as(alice, 0, read(filepath.Dir(first))), unix.EACCES)
}

func TestAUserWithNoPlaceToWriteIsToldWhy(t *testing.T) {
	_, err := logAs(bob, 0, sharedFolder(t, 0o755))
	require.ErrorIs(t, err, unix.EACCES)
}

func TestLinksThatNobodyCouldHavePlantedAreFollowed(t *testing.T) {
	shared := sharedFolder(t, 0o1777)
	require.NoError(t, os.Symlink("own", shared+"/roots"))
	require.NoError(t, as(bob, 0, func() error {
		return errors.Join(os.Symlink(shared+"/real", shared+"/own"), os.Symlink("loop", shared+"/loop"))
	}))
	path, err := logAs(bob, 0, shared+"/roots/events")
	require.NoError(t, err)
	assert.Equal(t, shared+"/real/events", filepath.Dir(path))
	_, err = logAs(bob, 0, shared+"/loop")
	require.ErrorIs(t, err, unix.ELOOP)
}

func TestATakenNameDoesNotStopTheRotation(t *testing.T) {
	shared := sharedFolder(t, 0o1777)
	f, line := newFile(shared, process), []byte(strings.Repeat("x", MaxFile))
	require.NoError(t, as(alice, 0, func() error { return os.WriteFile(filepath.Join(shared, f.name+FullSuffix), nil, 0o666) }))
	require.NoError(t, as(bob, 0, func() error { return errors.Join(f.append(line), f.append(line), f.append(line)) }))
	files, _ := os.ReadDir(shared)
	assert.Len(t, files, 3)
}
