//go:build root

package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/config"
)

func TestAnotherUserGetsNothingAndIsNotHeard(t *testing.T) {
	notes := make(chan string, 2)
	server := NewServer(Self("h", config.Environment{}.Lookup), Answers{
		Snapshot: func() Snapshot { return Snapshot{} },
		Note:     func(note []byte) { notes <- string(note) },
		Job:      func(reply func([]byte)) { reply([]byte("job")) },
	}, func(err error) { t.Error(err) })
	require.NoError(t, server.Offer())
	defer server.Close()

	for uid, isServed := range map[int]bool{bob: false, root: true} {
		for _, request := range []string{string(wantsSnapshot), string(wantsJob), string(bringsNote) + "from " + map[int]string{bob: "bob", root: "root"}[uid]} {
			var answer []byte
			require.NoError(t, as(uid, 0, func() error {
				conn, _ := dial(server.Address, func(uint32) bool { return true })
				defer conn.close()
				deadline := time.Now().Add(20 * time.Second)
				_ = conn.write([]byte(request), deadline) // the server may have hung up already
				_ = unix.Shutdown(int(conn), unix.SHUT_WR)
				answer, _ = conn.readAll(MaxNote, deadline)
				return nil
			}))
			assert.Equal(t, isServed && request[0] != bringsNote, len(answer) > 0, "user %d asks %q", uid, request)
		}
	}
	require.Len(t, notes, 1)
	assert.Equal(t, "from root", <-notes)
}

func TestNoNoteGoesToAnotherUsersSocket(t *testing.T) {
	address := NewAddress(Self("h", config.Environment{}.Lookup), "bobs")
	listener, err := newSocket()
	require.NoError(t, err)
	defer listener.close()
	require.NoError(t, unix.Bind(int(listener), &unix.SockaddrUnix{Name: string(address)}))
	require.NoError(t, as(bob, 0, func() error { return unix.Listen(int(listener), 1) }))

	assert.Empty(t, SendNote(address, []byte("secret")))
	caller, _, err := unix.Accept(int(listener))
	require.NoError(t, err)
	defer socket(caller).close()
	heard, err := socket(caller).readAll(MaxNote, time.Now().Add(20*time.Second))
	require.NoError(t, err)
	assert.Empty(t, heard)
}
