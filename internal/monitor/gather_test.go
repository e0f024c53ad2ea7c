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

	"weft/internal/config"
	"weft/internal/sys"
	"weft/internal/wire"
)

func offer(t *testing.T, host string, take func() Snapshot) *Server {
	t.Helper()
	server := NewServer(Self(host, config.Environment{}.Lookup), Answers{Snapshot: take}, func(err error) { t.Error(err) })
	require.NoError(t, server.Offer())
	t.Cleanup(func() { require.NoError(t, server.Close()) })
	return server
}

func TestASnapshotArrivesAsPrintableText(t *testing.T) {
	server := offer(t, "odd /\nhost", func() Snapshot {
		return Snapshot{Traffic: Traffic{Rails: []Rail{{Name: "\x1b[2J"}}, Flows: []Flow{{Peer: wire.Process{Host: strings.Repeat("é", 999)}}}}}
	})
	found, err := Addresses()
	require.NoError(t, err)
	require.Contains(t, found, server.Address)

	s, ok := query(server.Address, 10*time.Second)
	require.True(t, ok)
	assert.Equal(t, Running, s.State)
	assert.Equal(t, os.Geteuid(), s.UID)
	assert.Equal(t, `odd /\nhost`, s.Process.Host)
	assert.Equal(t, `\x1b[2J`, s.Rails[0].Name)
	assert.Equal(t, strings.Repeat("é", 30)+"...", s.Flows[0].Peer.Host)
	named, _, _ := server.Address.Parse()
	assert.Equal(t, s.Process, named)
}

func TestACallerThatDoesNotReadDelaysOthersOnlyBriefly(t *testing.T) {
	server := offer(t, "h", func() Snapshot {
		return Snapshot{Traffic: Traffic{Flows: make([]Flow, 20_000)}}
	})
	idle, err := net.Dial("unix", string(server.Address))
	require.NoError(t, err)
	defer idle.Close()
	fmt.Fprintf(idle, "%c", wantsSnapshot)
	s, _ := query(server.Address, 10*time.Second)
	assert.Len(t, s.Flows, 20_000, s.Problem)
}

func TestAProcessThatTakesNoCallsNeverHangsTheCaller(t *testing.T) {
	resume := make(chan struct{})
	server := offer(t, "h", func() Snapshot { <-resume; return Snapshot{} })
	var s Snapshot
	for range ListenBacklog + 3 {
		s, _ = query(server.Address, time.Millisecond)
		require.Equal(t, Silent, s.State)
	}
	s, _ = query(server.Address, 50*time.Millisecond)
	assert.Contains(t, s.Problem, "frozen")
	close(resume)
	assert.Eventually(t, func() bool {
		s, _ := query(server.Address, time.Second)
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
		address := NewAddress(wire.Process{ID: "a", Host: "h", PID: 1}, fmt.Sprint(sys.RandomUint64()))
		listener, err := net.Listen("unix", string(address))
		require.NoError(t, err)
		go func() {
			if conn, err := listener.Accept(); assert.NoError(t, err) {
				fmt.Fprint(conn, answer)
				conn.Close()
			}
		}()
		s, _ := query(address, 20*time.Second)
		assert.Equal(t, Silent, s.State)
		assert.Contains(t, s.Problem, problem)

		require.NoError(t, listener.Close())
		_, found := query(address, time.Second)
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
