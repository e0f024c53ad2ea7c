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

// benchRun is a run of weft bench, which verifies the data, from one host to another.
type benchRun struct {
	// Address is the receiver's, where the plain socket goes too.
	Address string
	Options bench.Options
	Plan    bench.Plan
}

// leaderRole is the sender's weft bench, whose plan can be what a test likes. It takes a benchRun, and sends the report.
var leaderRole = child.Role{Name: "bench-leader", Run: func(test child.Link) error {
	run, err := child.Receive[benchRun](context.Background(), test, 0)
	if err != nil {
		return err
	}
	run.Options.Log = os.Stderr
	report, err := bench.Connect(context.Background(), run.Address, run.Options, run.Plan)
	if err != nil {
		return err
	}
	return child.Send(test, report)
}}

func commandOn(on *harness.Host, env []string, arguments ...string) *exec.Cmd {
	cmd := on.Command(arguments...)
	cmd.Env = environWith(env)
	return cmd
}

func environWith(env []string) []string {
	return slices.Concat(os.Environ(), []string{harness.ChosenBackend().Setting()}, env)
}

func (h railHosts) run(run benchRun, senderEnv, receiverEnv []string) bench.Report {
	library := harness.PlainLibrary(h.t)
	run.Options.Libraries = []string{library}
	server := commandOn(h.receiver, receiverEnv, harness.Command(h.t), "bench", library, "--listen", run.Address, "--pause", run.Options.Pause.String())
	progress, err := server.StderrPipe()
	require.NoError(h.t, err)
	require.NoError(h.t, server.Start())
	defer func() { _, _ = server.Process.Kill(), server.Wait() }() // the client reports the failures of both
	_, err = bufio.NewReader(progress).ReadString('\n')
	require.NoError(h.t, err)

	client := harness.StartProcess(h.t, "the leader", harness.Timeout, child.Spec{Role: leaderRole, Wrapper: h.sender.Enter(), Env: environWith(senderEnv)})
	require.NoError(h.t, child.Send(client.Link, run))
	report, err := child.Receive[bench.Report](h.t.Context(), client.Link, 0)
	require.NoError(h.t, err)
	return report
}

// bench streams NCCL's usual message, eight at a time.
func (h railHosts) bench(senderEnv, receiverEnv []string, batchTime time.Duration) bench.Result {
	plan := bench.Plan{Sizes: []int{512 << 10}, Rounds: 1, BatchTime: batchTime, IdleTime: time.Millisecond}
	return h.run(benchRun{Address: "10.0.9.2:7470", Plan: plan}, senderEnv, receiverEnv).Plugins[0]
}
