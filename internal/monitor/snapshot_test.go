package monitor

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/sys"
	"weft/internal/wire"
)

func environment(pairs map[string]string) func(string) (string, bool) {
	return func(name string) (string, bool) {
		value, set := pairs[name]
		return value, set
	}
}

func offer(t *testing.T, host string, take func() Snapshot) *Server {
	t.Helper()
	server, err := Offer(Self(host, environment(nil)), take, func(err error) { t.Error(err) })
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return server
}

func TestTheInnermostLauncherGivesTheRank(t *testing.T) {
	assert.Equal(t, "3", Self("h", environment(map[string]string{"RANK": " 03\r", "SLURM_PROCID": "0"})).Rank)
	assert.Equal(t, "0", Self("h", environment(map[string]string{"RANK": "first", "SLURM_PROCID": "0"})).Rank)
	assert.Empty(t, Self("h", environment(nil)).Rank)
}

func TestASnapshotArrivesAsPrintableText(t *testing.T) {
	server := offer(t, "odd /\nhost", func() Snapshot {
		return Snapshot{Traffic: Traffic{Rails: []Rail{{Name: "\x1b[2J"}}, Flows: []Flow{{Peer: wire.Process{Host: strings.Repeat("é", 999)}}}}}
	})
	found, err := Find()
	require.NoError(t, err)
	require.Contains(t, found, server.Address)

	s, ok := Ask(server.Address, 10*time.Second)
	require.True(t, ok)
	assert.Equal(t, Running, s.State)
	assert.Equal(t, os.Geteuid(), s.UID)
	assert.Equal(t, `odd /\nhost`, s.Process.Host)
	assert.Equal(t, `\x1b[2J`, s.Rails[0].Name)
	assert.Equal(t, strings.Repeat("é", 30)+"...", s.Flows[0].Peer.Host)
	named, _, _ := server.Address.parse()
	assert.Equal(t, s.Process, named)
}

func TestACallerThatDoesNotReadDelaysOthersOnlyBriefly(t *testing.T) {
	server := offer(t, "h", func() Snapshot { return Snapshot{Traffic: Traffic{Flows: make([]Flow, 20_000)}} })
	idler, err := net.Dial("unix", string(server.Address))
	require.NoError(t, err)
	defer idler.Close()
	s, _ := Ask(server.Address, 10*time.Second)
	assert.Len(t, s.Flows, 20_000, s.Problem)
}

func TestAProcessThatTakesNoCallsNeverHangsTheCaller(t *testing.T) {
	resume := make(chan struct{})
	server := offer(t, "h", func() Snapshot { <-resume; return Snapshot{} })
	var s Snapshot
	for range listenBacklog + 3 {
		s, _ = Ask(server.Address, time.Millisecond)
		require.Equal(t, Silent, s.State)
	}
	s, _ = Ask(server.Address, 50*time.Millisecond)
	assert.Contains(t, s.Problem, "frozen")
	close(resume)
	assert.Eventually(t, func() bool {
		s, _ := Ask(server.Address, time.Second)
		return s.State == Running
	}, 10*time.Second, 10*time.Millisecond)
}

func TestWrongAnswersAreNamed(t *testing.T) {
	for problem, answer := range map[string]string{
		"no snapshot":            "HTTP/1.1 400",
		"hung up":                "",
		"has format 2":           `{"format":2}`,
		"another process's name": `{"format":1,"process":{"id":"other"}}`,
		"over 32 MiB":            `"` + strings.Repeat("x", maxSnapshot),
	} {
		address := newAddress(wire.Process{ID: "a", Host: "h", PID: 1}, fmt.Sprint(sys.RandomUint64()))
		listener, err := net.Listen("unix", string(address))
		require.NoError(t, err)
		go func() {
			if conn, err := listener.Accept(); assert.NoError(t, err) {
				fmt.Fprint(conn, answer)
				conn.Close()
			}
		}()
		s, _ := Ask(address, 20*time.Second)
		assert.Equal(t, Silent, s.State)
		assert.Contains(t, s.Problem, problem)

		require.NoError(t, listener.Close())
		_, found := Ask(address, time.Second)
		assert.False(t, found)
	}
}

func TestOnlyWeftsListenersAreFound(t *testing.T) {
	assert.Equal(t, []Address{"@weft/a/b/1//h"}, listeners(`Num       RefCount Protocol Flags    Type St Inode Path
0000000000000000: 00000002 00000000 00010000 0001 01  9876 @weft/a/b/1//h
0000000000000000: 00000003 00000000 00000000 0001 03 19877 @weft/c/d/2//h
0000000000000000: 00000002 00000000 00010000 0001 01 19878 /run/other @weft/e/f/3//h
`))
}
