package command

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/bench"
	"weft/internal/tool/child"
	"weft/test/internal/harness"
)

// Settings for one end.
var (
	bothRails = []string{"NCCL_SOCKET_IFNAME=eth", "NCCL_WEFT_RAILS=eth0+eth1"}
	onlyEth0  = []string{"NCCL_SOCKET_IFNAME=eth0"}
	onlyEth1  = []string{"NCCL_SOCKET_IFNAME=eth1"}
)

// railHosts are joined by two rails, and by a third link for weft bench itself.
type railHosts struct {
	t                testing.TB
	sender, receiver *harness.Host
}

func newRailHosts(t testing.TB) railHosts {
	sender, receiver := harness.TwoHosts(t, 2)
	sender.Join(receiver, "bench", "10.0.9.1/24", "10.0.9.2/24")
	return railHosts{t, sender, receiver}
}

func (h railHosts) shape(link, rate string) {
	h.sender.Shape(link, rate, "8m")
	h.receiver.Shape(link, rate, "8m")
}

// sent returns the bytes that have left the sender by a link.
func (h railHosts) sent(link string) float64 {
	var links []struct {
		Stats64 struct{ TX struct{ Bytes float64 } }
	}
	require.NoError(h.t, json.Unmarshal([]byte(h.sender.Run("ip", "-json", "-stats", "link", "show", link)), &links))
	return links[0].Stats64.TX.Bytes
}

const benchAddress = "10.0.9.2:7470"

// leaderRole is the sender's weft bench, whose batches can be as long as a test likes. It streams NCCL's usual
// message, eight at a time, and sends the report. Its arguments are the library and the time of a batch.
var leaderRole = child.Role{Name: "bench-leader", Run: func(test child.Link) (err error) {
	plan := bench.Plan{Sizes: []int{512 << 10}, Rounds: 1, IdleTime: time.Millisecond}
	if plan.BatchTime, err = time.ParseDuration(os.Args[2]); err != nil {
		return err
	}
	report, err := bench.Connect(context.Background(), benchAddress, bench.Options{Libraries: os.Args[1:2], Log: os.Stderr}, plan)
	if err != nil {
		return err
	}
	return child.Send(test, report)
}}

func commandOn(on *harness.Host, env []string, arguments ...string) *exec.Cmd {
	cmd := on.Command(arguments...)
	cmd.Env = slices.Concat(os.Environ(), env)
	return cmd
}

// bench runs weft bench, which verifies the data, from the sender to the receiver.
func (h railHosts) bench(senderEnv, receiverEnv []string, batchTime time.Duration) bench.Result {
	library := harness.PlainLibrary(h.t)
	server := commandOn(h.receiver, receiverEnv, harness.Command(h.t), "bench", library, "--listen", benchAddress)
	progress, err := server.StderrPipe()
	require.NoError(h.t, err)
	require.NoError(h.t, server.Start())
	defer func() { _, _ = server.Process.Kill(), server.Wait() }() // the client reports the failures of both
	_, err = bufio.NewReader(progress).ReadString('\n')
	require.NoError(h.t, err)

	client := harness.StartProcess(h.t, "the leader", harness.Timeout, child.Spec{
		Role: leaderRole, Args: []string{library, batchTime.String()}, Wrapper: h.sender.Enter(), Env: slices.Concat(os.Environ(), senderEnv),
	})
	report, err := child.Receive[bench.Report](h.t.Context(), client.Link, 0)
	require.NoError(h.t, err)
	return report.Plugins[0]
}
