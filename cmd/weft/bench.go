package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"weft/internal/config"
	"weft/internal/tool/bench"
)

type benchFlags struct {
	sizes, backends []string
	rounds          int
	device          string
	pause           time.Duration
	batchTime       time.Duration
	listen, connect string
	quick, json     bool
}

func newBenchCommand() *cobra.Command {
	var flags benchFlags
	command := &cobra.Command{
		Use:   "bench [LIBRARY...]",
		Short: "Measure latency and bandwidth beside a plain TCP socket",
		Long: `Measure latency, bandwidth and CPU use of network plugins, beside a plain TCP socket. Needs no GPU.

Each LIBRARY, by default the one that 'weft check' finds, is called as NCCL calls it. It takes turns with the socket,
round by round, in rank processes of its own. The data is verified.

On one machine, NCCL_SOCKET_IFNAME is lo and LOCAL_WORLD_SIZE is 2 unless they are set.
Between two machines, name the same libraries and back ends on both. The socket runs to the address given to --connect, so choose
one on the plugin's network. --listen serves the first weft bench that calls, without authentication.`,
		Example: `  weft bench                               # weft, on loopback
  weft bench --sizes 8,512K --rounds 9 --json
  weft bench ./new.so ./old.so             # two plugins side by side
  weft bench --backends tcp,ofi            # the kernel's sockets and libfabric, side by side
  weft bench --listen :7470                # on node1, and then on node2:
  weft bench --connect node1:7470`,
		RunE: flags.run,
	}
	set := command.Flags()
	set.StringArrayVar(&flags.sizes, "sizes", nil, "a `LIST` of message sizes such as 8,64K,1MiB (default 8 B to 4 MiB)")
	set.StringArrayVar(&flags.backends, "backends", nil, "a `LIST` of weft's back ends to compare, such as tcp,ofi (default the one that a job gets)")
	set.IntVar(&flags.rounds, "rounds", bench.FullPlan().Rounds, "how many turns each contender gets")
	set.DurationVar(&flags.batchTime, "batch-time", bench.FullPlan().BatchTime, "the `TIME` that each timed batch lasts; a slow or long link needs more")
	set.StringVar(&flags.device, "device", "", "the plugin's device, by `NAME` or index (default the first)")
	set.DurationVar(&flags.pause, "pause", 0, "on this machine, sleep for a `TIME` such as 2ms after an empty poll; for emulated NICs")
	set.BoolVar(&flags.quick, "quick", false, "fewer sizes, in fewer and shorter rounds")
	set.BoolVar(&flags.json, "json", false, "print JSON, which also holds every round's figures")
	set.StringVar(&flags.listen, "listen", "", "wait at `[HOST]:PORT` for another machine's --connect")
	set.StringVar(&flags.connect, "connect", "", "measure against the machine that listens at `HOST:PORT`")
	return command
}

func (f *benchFlags) run(cmd *cobra.Command, libraries []string) error {
	options, err := f.options(cmd, libraries)
	if err != nil {
		return err
	}
	given := cmd.Flags().Changed
	if given("listen") {
		for _, name := range []string{"connect", "sizes", "rounds", "batch-time", "quick", "json"} {
			if given(name) {
				return fmt.Errorf("--%s belongs on the other machine, not beside --listen", name)
			}
		}
		return serveBench(cmd.Context(), f.listen, options)
	}
	plan, err := f.plan(given)
	if err != nil {
		return err
	}

	var report bench.Report
	if !given("connect") {
		report, err = bench.Run(cmd.Context(), options, plan)
	} else if err = checkHostAndPort("connect", f.connect); err == nil {
		report, err = bench.Connect(cmd.Context(), f.connect, options, plan)
	}
	if err != nil {
		return err
	}
	if f.json {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(report)
	}
	_, err = io.WriteString(cmd.OutOrStdout(), report.Table())
	return err
}

func (f *benchFlags) options(cmd *cobra.Command, libraries []string) (bench.Options, error) {
	if f.pause < 0 || f.pause > time.Second {
		return bench.Options{}, fmt.Errorf("--pause: %v is not from 0 to 1s", f.pause)
	}
	options := bench.Options{
		Pause:  f.pause,
		Device: strings.TrimSpace(f.device),
		Log:    cmd.ErrOrStderr(),
	}
	if f.backends != nil {
		var err error
		if options.Backends, err = parseBackends(strings.Join(f.backends, ",")); err != nil {
			return bench.Options{}, fmt.Errorf("--backends: %w", err)
		}
	}
	if len(libraries) == 0 {
		options.Libraries = []string{libraryToCheck(nil)}
	}
	for _, library := range libraries {
		if library == "" {
			return bench.Options{}, errors.New("a library's name is empty")
		}
		options.Libraries = append(options.Libraries, libraryToCheck([]string{library}))
	}
	return options, nil
}

// parseBackends reads each name as the plugin would.
func parseBackends(list string) (names []string, err error) {
	for name := range strings.FieldsFuncSeq(config.Clean(list), func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		settings, _, err := config.Load(config.Environment{config.EnvBackend: {Value: name}}.Lookup)
		if err != nil {
			return nil, err
		}
		names = append(names, settings.Backend.String())
	}
	if len(names) == 0 {
		return nil, errors.New("the list is empty")
	}
	return names, nil
}

func (f *benchFlags) plan(given func(flag string) bool) (bench.Plan, error) {
	plan := bench.FullPlan()
	if f.quick {
		plan = bench.QuickPlan()
	}
	if given("rounds") {
		if plan.Rounds = f.rounds; plan.Rounds < 1 {
			return plan, errors.New("--rounds must be 1 or more")
		}
	}
	if given("batch-time") {
		if plan.BatchTime = f.batchTime; plan.BatchTime < time.Millisecond || plan.BatchTime > 5*time.Second {
			return plan, fmt.Errorf("--batch-time: %v is not from 1ms to 5s", f.batchTime)
		}
	}
	if f.sizes != nil {
		var err error
		if plan.Sizes, err = bench.ParseSizes(strings.Join(f.sizes, ",")); err != nil {
			return plan, fmt.Errorf("--sizes: %w", err)
		}
	}
	return plan, nil
}

func serveBench(ctx context.Context, address string, options bench.Options) error {
	if err := checkHostAndPort("listen", address); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Fprintf(options.Log, "waiting at %v for 'weft bench --connect'\n", listener.Addr())
	return bench.Serve(ctx, listener.(*net.TCPListener), options)
}

func checkHostAndPort(flag, address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("--%s: %q is not HOST:PORT, such as node1:7470 or [fd00::1]:7470", flag, address)
	}
	return nil
}
