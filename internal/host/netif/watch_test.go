//go:build slow

// These tests need a network namespace, which make test does without.

package netif

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/log"
)

// inOwnNetwork runs the test again in a new network namespace, and body there.
func inOwnNetwork(t *testing.T, body func()) {
	const marker = "WEFT_TEST_OWN_NETWORK"
	if os.Getenv(marker) != "" {
		body()
		return
	}
	t.Parallel()
	command := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
	command.Env = append(os.Environ(), marker+"=1")
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	if attributes := command.SysProcAttr; os.Geteuid() != 0 {
		attributes.Cloneflags |= unix.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
	}
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
}

// watchedLoopback is lo under Watch. The watcher waits until each report is taken.
type watchedLoopback struct {
	t        *testing.T
	socket   int
	reports  chan bool
	warnings chan string
}

func watchLoopback(t *testing.T) *watchedLoopback {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	lo := &watchedLoopback{t, socket, make(chan bool), make(chan string, 100)}
	lo.set(unix.SIOCSIFFLAGS, unix.IFF_UP)
	logger := func(_ log.Level, line string) { lo.warnings <- line }
	require.NoError(t, Watch([]string{"lo"}, func(err error) { t.Error(err) }, logger, func(_ string, up bool) { lo.reports <- up }))
	return lo
}

func (lo *watchedLoopback) set(request uint, value uint16) {
	ifreq, err := unix.NewIfreq("lo")
	require.NoError(lo.t, err)
	if ifreq.SetUint16(value); request == unix.SIOCSIFMTU {
		ifreq.SetUint32(uint32(value))
	}
	require.NoError(lo.t, unix.IoctlIfreq(lo.socket, request, ifreq))
}

// overflowWhileDown takes the link down, and fills the watcher's socket with events that say so.
func (lo *watchedLoopback) overflowWhileDown() {
	lo.set(unix.SIOCSIFFLAGS, 0)
	lo.await(false)
	for i := range uint16(20_000) {
		lo.set(unix.SIOCSIFMTU, 2000+i)
	}
}

func (lo *watchedLoopback) await(up bool) {
	for timeout := time.After(10 * time.Second); ; {
		select {
		case reported := <-lo.reports:
			if reported == up {
				return
			}
		case <-timeout:
			lo.t.Fatalf("no report of up=%v came", up)
		}
	}
}

func TestWatchReportsNoStaleEventAfterAnOverflow(t *testing.T) {
	inOwnNetwork(t, func() {
		lo := watchLoopback(t)
		lo.overflowWhileDown()
		lo.set(unix.SIOCSIFFLAGS, unix.IFF_UP)
		lo.await(true)
		lo.set(unix.SIOCSIFMTU, 1500)
		assert.True(t, <-lo.reports, "the next report is from before the link came back")
		assert.Empty(t, lo.warnings)
	})
}

func TestWatchThatCannotReadWarnsOnceAndLeavesNoLinkDown(t *testing.T) {
	inOwnNetwork(t, func() {
		lo := watchLoopback(t)
		var limit unix.Rlimit
		require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
		lo.overflowWhileDown()
		lo.await(true)
		lo.await(true) // the second attempt

		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
		lo.await(false)
		lo.set(unix.SIOCSIFFLAGS, unix.IFF_UP)
		lo.await(true)
		require.Len(t, lo.warnings, 1)
		assert.Contains(t, <-lo.warnings, "too many open files")
	})
}
