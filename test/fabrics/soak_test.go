package fabrics

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/plugin"
	"weft/test/fabrics/strict"
	"weft/test/netns"
)

var soakFor = flag.Duration("soak", 30*time.Second, "how long the all-to-all soak lasts; make test runs it on two libfabric releases")

// sweep is every power of two from 4 B to 256 MiB, dwelling on 8 and 16 MiB.
func sweep() (sizes []int) {
	for size := 4; size <= largest; size *= 2 {
		sizes = append(sizes, size)
	}
	for range 4 {
		sizes = append(sizes, 8*mib, 16*mib)
	}
	return sizes
}

// player is a rank as the conductor sees it.
type player struct {
	command *exec.Cmd
	output  bytes.Buffer
	board   strict.Board
	orders  *os.File
	answers *json.Decoder
	latest  answer
}

// The shape that hung on opx elsewhere: four ranks, two a node.
func TestAllToAllSoak(t *testing.T) {
	if isInside() {
		soakRank(t)
		return
	}
	nodes := []*netns.Host{netns.New(t, "node0")}
	nodes = append(nodes, nodes[0].Neighbour("node1"))
	nodes[0].Join(nodes[1], "fabric", "10.9.0.1/24", "10.9.0.2/24")
	var players []*player
	for rank := range soakRanks {
		// Recovery would cure a hang, and so hide it. Early pieces that tcp saved would hide a leak.
		env := append(layer(t).Env(strict.OPX, fmt.Sprintf("10.9.0.%d", 1+rank/2)),
			"NCCL_SOCKET_IFNAME=fabric", "NCCL_WEFT_FAILOVER=0", "FI_TCP_MAX_SAVED=0")
		players = append(players, startPlayer(t, nodes[rank/2].Command(ownCommand(t)...), env))
	}
	hear(t, players)

	var warm []usage
	steps, sweeps, moved, start := 0, 0, 0, time.Now()
	conduct(t, players, step{}) // which only connects
	for ; sweeps < 2 || time.Since(start) < *soakFor; sweeps++ {
		sizes := sweep()
		for i, size := range sizes {
			steps, moved = steps+1, moved+size*soakRanks*soakPeers
			conduct(t, players, step{Number: steps, Size: size, Measure: i == len(sizes)-1})
		}
		for rank, p := range players {
			if sweeps == 0 {
				warm = append(warm, p.latest.Usage)
			}
			requireFlat(t, warm[rank], p.latest.Usage)
		}
	}
	t.Logf("%v: %d sweeps, %d comms, %d GiB checked", time.Since(start).Round(time.Second), sweeps, (steps+1)*soakRanks*soakPeers, moved>>30)
	for rank, p := range players {
		seen, err := p.board.Counts()
		require.NoError(t, err)
		assert.EqualValues(t, 1, seen.EndpointsOpened, "calls of fi_endpoint")
		assert.Positive(t, seen.Reordered)
		t.Logf("rank %d: after one sweep %+v, at the end %+v", rank, warm[rank], p.latest.Usage)
	}
}

// requireFlat leaves room for pools that grow to a peak, and for comms that are
// still saying farewell, but not for anything that each comm leaves behind.
func requireFlat(t *testing.T, warm, now usage) {
	growth := fmt.Sprintf("%+v after one sweep, %+v now", warm, now)
	require.LessOrEqual(t, now.ResidentKiB, warm.ResidentKiB+24*kib, growth)
	require.LessOrEqual(t, now.HeapKiB, warm.HeapKiB+4*kib, growth)
	require.LessOrEqual(t, now.Descriptors, warm.Descriptors+4, growth)
	require.LessOrEqual(t, now.Goroutines, warm.Goroutines+8, growth)
	require.LessOrEqual(t, now.Threads, warm.Threads+16, growth)
	require.LessOrEqual(t, now.Regions, warm.Regions+8, growth)
}

func startPlayer(t *testing.T, command *exec.Cmd, env []string) *player {
	theirOrders, orders, err := os.Pipe()
	require.NoError(t, err)
	answers, theirAnswers, err := os.Pipe()
	require.NoError(t, err)
	p := &player{command: command, board: prepare(t, command, env), orders: orders, answers: json.NewDecoder(answers)}
	command.ExtraFiles = []*os.File{theirOrders, theirAnswers}
	command.Stdout, command.Stderr = &p.output, &p.output
	require.NoError(t, command.Start())
	require.NoError(t, theirOrders.Close())
	require.NoError(t, theirAnswers.Close())
	t.Cleanup(func() {
		assert.NoError(t, orders.Close())
		assert.NoError(t, command.Wait(), "%s", &p.output)
		assert.NoError(t, answers.Close())
	})
	return p
}

func conduct(t *testing.T, players []*player, s step) {
	for rank, p := range players {
		s.Rank, s.Handles = rank, make([]plugin.Handle, soakPeers)
		for peer := range s.Handles {
			s.Handles[peer] = players[(rank+1+peer)%soakRanks].latest.Handles[peer]
		}
		require.NoError(t, json.NewEncoder(p.orders).Encode(s))
	}
	hear(t, players)
}

// hear needs no deadline: a rank gives up any wait by itself.
func hear(t *testing.T, players []*player) {
	for rank, p := range players {
		require.NoError(t, p.answers.Decode(&p.latest), "rank %d has ended", rank)
	}
}
