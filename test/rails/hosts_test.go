package rails

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/bench"
	"weft/internal/tool/child"
	"weft/test/built"
	"weft/test/netns"
)

// Settings for one end.
var (
	both     = []string{"NCCL_SOCKET_IFNAME=eth", "NCCL_WEFT_RAILS=eth0+eth1"}
	onlyEth0 = []string{"NCCL_SOCKET_IFNAME=eth0"}
	onlyEth1 = []string{"NCCL_SOCKET_IFNAME=eth1"}
)

// hosts are joined by two rails, and by a third link for weft bench itself.
type hosts struct {
	t                testing.TB
	sender, receiver *netns.Host
}

func newHosts(t testing.TB) hosts {
	sender := netns.New(t, "sender")
	receiver := sender.Neighbour("receiver")
	sender.Join(receiver, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	sender.Join(receiver, "eth1", "10.0.1.1/24", "10.0.1.2/24")
	sender.Join(receiver, "desk", "10.0.9.1/24", "10.0.9.2/24")
	return hosts{t, sender, receiver}
}

func (h hosts) shape(link, rate string) {
	for _, host := range []*netns.Host{h.sender, h.receiver} {
		host.Run("tc", "qdisc", "replace", "dev", link, "root", "tbf", "rate", rate, "burst", "128k", "limit", "8m")
	}
}

// sent returns the bytes that have left the sender by a link.
func (h hosts) sent(link string) float64 {
	var links []struct {
		Stats64 struct{ TX struct{ Bytes float64 } }
	}
	require.NoError(h.t, json.Unmarshal([]byte(h.sender.Run("ip", "-json", "-stats", "link", "show", link)), &links))
	return links[0].Stats64.TX.Bytes
}

// leadArgument makes this program the sender's weft bench, whose batches can be as long as a test likes.
const (
	leadArgument = "as-leader"
	deskAddress  = "10.0.9.2:7470"
)

func TestMain(m *testing.M) {
	child.Main(bench.RankRole)
	switch {
	case len(os.Args) == 4 && os.Args[1] == leadArgument:
		if err := lead(os.Args[2], os.Args[3]); err != nil {
			log.Fatal(err)
		}
	default:
		m.Run()
	}
}

// lead streams NCCL's usual message, eight at a time, and prints the report.
func lead(library, batchTime string) error {
	plan := bench.Plan{Sizes: []int{512 << 10}, Rounds: 1, IdleTime: time.Millisecond}
	var err error
	if plan.BatchTime, err = time.ParseDuration(batchTime); err != nil {
		return err
	}
	options := bench.Options{Libraries: []string{library}, Log: os.Stderr}
	report, err := bench.Connect(context.Background(), deskAddress, options, plan)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(report)
}

func command(on *netns.Host, env []string, arguments ...string) *exec.Cmd {
	cmd := on.Command(arguments...)
	cmd.Env = slices.Concat(os.Environ(), env)
	return cmd
}

// bench runs weft bench, which verifies the data, from the sender to the receiver.
func (h hosts) bench(senderEnv, receiverEnv []string, batchTime time.Duration) bench.Result {
	library := built.PlainLibrary(h.t)
	server := command(h.receiver, receiverEnv, built.Command(h.t), "bench", library, "--listen", deskAddress)
	progress, err := server.StderrPipe()
	require.NoError(h.t, err)
	require.NoError(h.t, server.Start())
	defer func() { _, _ = server.Process.Kill(), server.Wait() }() // the client reports the failures of both
	_, err = bufio.NewReader(progress).ReadString('\n')
	require.NoError(h.t, err)

	client := command(h.sender, senderEnv, os.Args[0], leadArgument, library, batchTime.String())
	var complaints bytes.Buffer
	client.Stderr = &complaints
	output, err := client.Output()
	require.NoError(h.t, err, "%s", &complaints)
	var report bench.Report
	require.NoError(h.t, json.Unmarshal(output, &report))
	return report.Plugins[0]
}
