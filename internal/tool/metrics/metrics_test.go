package metrics

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/internal/wire"
)

func twoCopies() ([]monitor.Snapshot, error) {
	peer := wire.Process{Host: "a\"} 1\nforged\x00\xff", PID: 2}
	s := monitor.Snapshot{Format: monitor.Format, Process: wire.Process{ID: "i", Host: "h", PID: 1, Rank: "0"}, State: monitor.Running}
	s.Flows, s.Waits = []monitor.Flow{{Rail: "eth0", Peer: peer, Sent: 21}}, []monitor.Wait{{Peer: peer, Need: monitor.PeersSend, Seconds: 3}}
	err := s.Clean()
	return []monitor.Snapshot{s, s}, err
}

func TestCopiesAreMergedAndNamesStayText(t *testing.T) {
	var out strings.Builder
	require.NoError(t, Collector(twoCopies).Print(&out))
	assert.Contains(t, out.String(),
		`weft_sent_bytes_total{host="h",id="i",peer_host="a\"} 1\\nforged\\x00�",peer_pid="2",peer_rank="",pid="1",rail="eth0",rank="0"} 42`+"\n")
	assert.Regexp(t, `weft_oldest_wait_seconds\{.*needs="send".*\} 3\n`, out.String())
	assert.NotContains(t, out.String(), "\nforged")
}

func TestAFailedSearchFailsTheScrape(t *testing.T) {
	broken := Collector(func() ([]monitor.Snapshot, error) { return nil, errors.New("no /proc") })
	require.ErrorContains(t, broken.Print(io.Discard), "no /proc")
}

func TestAPortAloneIsServedOnLoopback(t *testing.T) {
	for _, address := range []string{"0", ":0"} {
		listener, err := Listen(address)
		require.NoError(t, err)
		require.Contains(t, listener.Addr().String(), "127.0.0.1:")
		go func() { assert.Error(t, Collector(twoCopies).Serve(listener)) }()

		response, err := http.Get("http://" + listener.Addr().String())
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close(), listener.Close()))
		assert.Contains(t, string(body), `weft_up{host="h",id="i",pid="1",rank="0"} 1`)
	}
}

func TestBadAddressesAreNamed(t *testing.T) {
	for _, address := range []string{"", "localhost", "70000", "::1"} {
		_, err := Listen(address)
		require.ErrorContains(t, err, "expected PORT or HOST:PORT")
	}
}
