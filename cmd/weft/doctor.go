package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"weft/internal/host/sysroot"
	"weft/internal/tool/cluster"
	"weft/internal/tool/doctor"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/doctor/snapshot"
)

type doctorFlags struct {
	sysroot, save string
	connect       string
	listen        bool
	timeout       time.Duration
	json          bool
	clusterFlags
}

func newDoctorCommand() *cobra.Command {
	var flags doctorFlags
	command := &cobra.Command{
		Use:   "doctor",
		Short: "Say what weft and NCCL will use on this host, and what is wrong",
		Long: `Say what weft and NCCL will use on this host and why, then each finding with its evidence and its cure.

Run it as the job runs: in the same container, as the same user, with the same environment. Needs no GPU.
The exit status is 1 if there is a problem; warnings and notes leave it 0.

With --listen [ADDRESS] on one host and --connect on another, it sends real traffic over every pair of rails.
The default port is ` + strconv.Itoa(cluster.DefaultPort) + `. --listen serves the first weft doctor that calls.

` + clusterHelp,
		Example: `  weft doctor
  weft doctor --save node1.tar.gz      # for a bug report, and to read it:
  weft doctor --sysroot node1.tar.gz
  weft doctor --listen                 # on node2, and then on node1:
  weft doctor --connect node2
  srun -N 64 weft doctor --cluster`,
		RunE: flags.run,
	}
	set := command.Flags()
	set.BoolVar(&flags.json, "json", false, "print JSON")
	set.StringVar(&flags.sysroot, "sysroot", "", "check a snapshot instead of this host: its file, or a `DIR` with its sys and proc")
	set.StringVar(&flags.save, "save", "", "also write a snapshot to `FILE`, a gzipped tar archive")
	set.BoolVar(&flags.listen, "listen", false, "wait for another host's --connect, at the [HOST][:PORT] that may follow")
	set.StringVar(&flags.connect, "connect", "", "try every pair of rails with the `HOST[:PORT]` that listens")
	set.DurationVar(&flags.timeout, "timeout", 3*time.Second, "how long a pair of rails gets to connect; give both hosts the same")
	flags.declare(set)
	return command
}

func (f *doctorFlags) run(cmd *cobra.Command, arguments []string) error {
	if err := f.validate(cmd, arguments); err != nil {
		return err
	}
	if f.cluster {
		return f.checkCluster(cmd)
	}
	if f.listen || f.connect != "" {
		return f.tryRails(cmd, arguments)
	}
	root, release, err := snapshot.Open(f.sysroot)
	if err != nil {
		return fmt.Errorf("--sysroot: %w", err)
	}
	defer release()
	var facts probe.Facts
	if root == sysroot.Live {
		facts, _ = probeHost(cmd.Context(), os.Environ())
	} else {
		facts, err = probe.Saved(root, os.Environ())
	}
	if err != nil {
		return err
	}
	report := doctor.Check(root, facts)
	if err := printDoctor(cmd.OutOrStdout(), report, f.json); err != nil {
		return err
	}
	if f.save != "" {
		contents, err := doctor.Save(f.save, root, facts)
		if err != nil {
			return fmt.Errorf("--save: %w", err)
		}
		fmt.Fprint(cmd.ErrOrStderr(), "\n"+contents)
	}
	return f.outcome(report.Findings)
}

func (f *doctorFlags) validate(cmd *cobra.Command, arguments []string) error {
	given := cmd.Flags().Changed
	for _, name := range []string{"sysroot", "save", "connect"} {
		if given(name) && cmd.Flag(name).Value.String() == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	for _, clash := range [][2]string{
		{"listen", "connect"}, {"listen", "json"}, {"listen", "sysroot"}, {"listen", "save"}, {"connect", "sysroot"}, {"connect", "save"},
	} {
		if given(clash[0]) && given(clash[1]) {
			return fmt.Errorf("--%s does not go with --%s", clash[1], clash[0])
		}
	}
	switch {
	case len(arguments) > 1 || len(arguments) == 1 && !f.listen:
		return fmt.Errorf("unexpected argument %q; see '%s --help'", arguments[len(arguments)-1], cmd.CommandPath())
	case f.timeout < 100*time.Millisecond || f.timeout > 20*time.Second:
		return fmt.Errorf("--timeout %v is not from 100ms to 20s", f.timeout)
	}
	return f.clusterFlags.validate(cmd)
}

func probeHost(ctx context.Context, environ []string) (facts probe.Facts, pluginEnviron []string) {
	return probe.Prober{Library: libraryToCheck(nil), Environ: environ}.Gather(ctx)
}

func printDoctor(out io.Writer, report interface{ Text(colour bool) string }, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(report)
	}
	_, err := io.WriteString(out, report.Text(doctorMayColour(out)))
	return err
}

func doctorMayColour(out io.Writer) bool {
	file, isFile := out.(*os.File)
	if !isFile || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return false
	}
	_, notTerminal := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return notTerminal == nil
}
