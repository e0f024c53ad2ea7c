package metrics

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/counters"
	"weft/internal/monitor"
	"weft/internal/monitor/jobtest"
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
	require.NoError(t, Collector{twoCopies, true}.Print(&out))
	assert.Contains(t, out.String(),
		`weft_sent_bytes_total{host="h",id="i",peer_host="a\"} 1\\nforged\\x00�",peer_pid="2",peer_rank="",pid="1",rail="eth0",rank="0"} 42`+"\n")
	assert.Regexp(t, `weft_oldest_wait_seconds\{.*needs="send".*\} 3\n`, out.String())
	assert.NotContains(t, out.String(), "\nforged")
}

func TestAFailedSearchFailsTheScrape(t *testing.T) {
	broken := Collector{Gather: func() ([]monitor.Snapshot, error) { return nil, errors.New("no /proc") }}
	require.ErrorContains(t, broken.Print(io.Discard), "no /proc")
}

func TestAPortAloneIsServedOnLoopback(t *testing.T) {
	for _, address := range []string{"0", ":0"} {
		listener, err := Listen(address)
		require.NoError(t, err)
		require.Contains(t, listener.Addr().String(), "127.0.0.1:")
		go func() { assert.Error(t, Collector{Gather: twoCopies}.Serve(listener)) }()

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

// busyHost has four ranks on one NIC, each with that many peers and communicators. Rank 2 is late.
func busyHost(many int) (snapshots []monitor.Snapshot) {
	for number, rank := range jobtest.New(4, 4) {
		s := rank.Snapshot
		s.Verdicts = make([]monitor.Verdict, number%2)
		s.Rails = []monitor.Rail{{Name: "eth0", Watched: true, NIC: monitor.NIC{Total: counters.Counts{
			Errors: map[string]uint64{"rx_errors": 2, "tx_errors": 3}, Packets: 70, Retransmits: 7,
		}}}}
		for i := range many {
			peer := wire.Process{Host: fmt.Sprint("peer", i), PID: 1}
			s.Flows = append(s.Flows, monitor.Flow{Rail: "eth0", Peer: peer, Sent: 10})
			s.Waits = append(s.Waits, monitor.Wait{Peer: peer, Need: monitor.PeersSend, Count: 2, Seconds: float64(i)})
			s.Links = append(s.Links, monitor.Link{Rail: "eth0", PeerHost: peer.Host, Total: monitor.Carried{Bytes: 8, Busy: 0.5, Packets: 3, Retransmits: 1}})
			c := monitor.Communicator{ID: fmt.Sprint("c", i), Size: 4, Rank: number, Called: uint64(100 + i), Calls: []monitor.Call{{Op: "AllReduce", Age: 7}}}
			for n := 20; n < 60 && i == many-1; n++ {
				c.Samples = append(c.Samples, monitor.Sample{Number: uint64(n), Seconds: 0.5 - 0.25*oneIf(number == 2), Age: float64(60 - n)})
			}
			s.Communicators = append(s.Communicators, c)
		}
		snapshots = append(snapshots, s)
	}
	return snapshots
}

func scrape(t *testing.T, snapshots []monitor.Snapshot) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, Collector{Gather: func() ([]monitor.Snapshot, error) { return snapshots, nil }}.Print(&out))
	return out.String()
}

func TestSeriesGrowNeitherWithPeersNorWithCommunicators(t *testing.T) {
	text := scrape(t, busyHost(500))
	assert.Equal(t, strings.Count(scrape(t, busyHost(maxCommunicators)), "\n"), strings.Count(text, "\n"))
	for _, line := range []string{
		`sent_bytes_total{.*rank="1"} 5000`, `waiting_requests{.*rank="1"} 1000`, `oldest_wait_seconds{.*rank="1"} 499`,
		`rail_delivery_seconds_total{direction="out".*} 250`, `rail_delivered_bytes_total{.*} 4000`, `rail_tcp_retransmits_total{.*} 500`,
		`nic_errors_total{host="node00",rail="eth0"} 5`, `nic_rdma_retransmits_total{.*} 7`, `slow_link{.*} 0`,
		`communicators{.*} 500`, `collectives_total{communicator="c499".*} 599`, `quiet_seconds{.*} 7`,
		`open_verdicts{.*rank="0"} 0`, `open_verdicts{.*rank="1"} 1`,
		`slow_rank{.*rank="1"} 0`, `slow_rank{.*rank="2"} 1`, `late_seconds{.*rank="2"} 0.25`, `awaited_seconds{.*rank="2"} 0.25`,
	} {
		assert.Regexp(t, "\nweft_"+line+"\n", text)
	}
}

func TestTheManualListsEveryMetric(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/metrics.md")
	require.NoError(t, err)
	families := regexp.MustCompile(`# TYPE (\w+)`).FindAllStringSubmatch(scrape(t, busyHost(1)), -1)
	require.NotEmpty(t, families)
	for _, family := range families {
		assert.Contains(t, string(manual), "`"+family[1]+"`")
	}
}
