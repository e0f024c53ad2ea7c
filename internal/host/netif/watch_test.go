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

// watchedNIC is eth0 under Watch.
type watchedNIC struct {
	*Tracker
	t        *testing.T
	reports  chan bool
	warnings chan string
}

func watchNIC(t *testing.T, setUp string) *watchedNIC {
	shell(t, "ip link set lo up; ip link add eth0 type veth peer name far0; ip link set far0 up; "+setUp)
	nic := Interface{Name: "eth0", Spare: true}
	w := &watchedNIC{Track(nic), t, make(chan bool, 1), make(chan string, 100)}
	w.Notify(func(up bool) { w.reports <- up })
	w.expect(false)
	require.NoError(t, Watch(func(err error) { t.Error(err) }, func(_ log.Level, line string) { w.warnings <- line }))
	return w
}

func (w *watchedNIC) expect(reports ...bool) {
	w.t.Helper()
	for _, up := range reports {
		select {
		case reported := <-w.reports:
			require.Equal(w.t, up, reported)
		case <-time.After(10 * time.Second):
			w.t.Fatalf("no report of up=%v came", up)
		}
	}
}

// set changes eth0 without opening a descriptor.
func (w *watchedNIC) set(socket int, request uint, value uint16) {
	ifreq, err := unix.NewIfreq("eth0")
	require.NoError(w.t, err)
	if ifreq.SetUint16(value); request == unix.SIOCSIFTXQLEN {
		ifreq.SetUint32(uint32(value))
	}
	require.NoError(w.t, unix.IoctlIfreq(socket, request, ifreq))
}

const ready = "ip address add 10.0.0.1/24 dev eth0; ip link set eth0 up"

func TestATrackerFollowsTheLinkAndTheAddress(t *testing.T) {
	inOwnNetwork(t, func() {
		w := watchNIC(t, "ip link set eth0 up; ip address add fe80::1/64 dev eth0 nodad")
		for _, step := range []struct {
			command, address string
			reports          []bool
		}{
			{"ip address add 169.254.0.1/16 dev eth0", "169.254.0.1", []bool{true}},
			{"ip address add 10.0.0.1/24 dev eth0", "10.0.0.1", []bool{false, true}},
			{"ip address add 10.1.0.1/24 dev eth0; ip link set eth0 down", "10.0.0.1", []bool{false}},
			{"ip address del 10.0.0.1/24 dev eth0; ip link set eth0 up", "10.1.0.1", []bool{true}},
			{"ip link del eth0", "10.1.0.1", []bool{false}},
			{"ip link add eth0 up type veth peer name far0; ip link set far0 up; ip address add fd00::1/64 dev eth0 nodad", "fd00::1", []bool{true}},
		} {
			shell(t, step.command)
			w.expect(step.reports...)
			assert.Equal(t, step.address, w.Now().Addr.String(), step.command)
		}
		assert.Equal(t, Named(currentView().links, "eth0").Index, w.Now().Index)
	})
}

func TestWatchGoesOnAfterAnOverflow(t *testing.T) {
	inOwnNetwork(t, func() {
		w := watchNIC(t, ready)
		w.expect(true)
		socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		require.NoError(t, err)
		watched.Lock()
		for i := range uint16(5000) {
			w.set(socket, unix.SIOCSIFTXQLEN, 1+i)
		}
		w.set(socket, unix.SIOCSIFFLAGS, 0)
		watched.Unlock()
		w.expect(false)
		w.set(socket, unix.SIOCSIFFLAGS, unix.IFF_UP)
		w.expect(true)
		assert.Empty(t, w.warnings)
	})
}

func TestWatchThatCannotReadWarnsOnceAndLeavesNoLinkDown(t *testing.T) {
	inOwnNetwork(t, func() {
		w := watchNIC(t, ready)
		w.expect(true)
		socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		require.NoError(t, err)
		w.set(socket, unix.SIOCSIFFLAGS, 0)
		w.expect(false)

		var limit unix.Rlimit
		require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
		w.set(socket, unix.SIOCSIFFLAGS, unix.IFF_UP)
		w.expect(true)
		w.set(socket, unix.SIOCSIFFLAGS, 0)
		assert.Contains(t, <-w.warnings, "too many open files")
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
		w.expect(false)
		assert.Empty(t, w.warnings)
	})
}
