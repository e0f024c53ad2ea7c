package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"weft/internal/log"
	"weft/internal/tool/cluster"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

const clusterHelp = `With --cluster, started on each host by srun, mpirun or torchrun, it checks every host and sends real traffic over every NIC.
Rank 0 prints what is wrong, and all tasks exit with the same status. A secret in ` + cluster.EnvToken + ` keeps other callers out.`

type clusterFlags struct {
	cluster, allPairs, strict bool
	leader, hosts             string
	html, badHosts            string
	wait                      time.Duration
	ratedGbps                 float64
}

func (f *clusterFlags) declare(set *pflag.FlagSet) {
	set.BoolVar(&f.cluster, "cluster", false, "check all hosts of the launcher's job, and their links")
	set.StringVar(&f.leader, "leader", "", "with --cluster, the `HOST[:PORT]` of rank 0, or only a :PORT (default from the launcher)")
	set.StringVar(&f.hosts, "hosts", "", "with --cluster and no launcher, a `LIST` of the hosts such as node[01-16], or their number")
	set.DurationVar(&f.wait, "wait", time.Minute, "with --cluster, how long the hosts may take to arrive")
	set.BoolVar(&f.allPairs, "all-pairs", false, "with --cluster, try every pair of hosts, and every pair of rails")
	set.StringVar(&f.html, "html", "", "with --cluster, also write a page with a heat map to `FILE`")
	set.StringVar(&f.badHosts, "bad-hosts", "", "with --cluster, also write the bad hosts to `FILE`, as a list for --exclude")
	set.Float64Var(&f.ratedGbps, "rated-gbps", 0, "with --cluster or --connect, the `SPEED` that each link should have (default what its NICs report)")
	set.BoolVar(&f.strict, "strict", false, "fail on warnings too")
}

func (f *clusterFlags) validate(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	f.html, f.badHosts = strings.TrimSpace(f.html), strings.TrimSpace(f.badHosts)
	for _, name := range []string{"leader", "hosts", "wait", "all-pairs", "html", "bad-hosts"} {
		if given(name) && !f.cluster {
			return fmt.Errorf("--%s needs --cluster", name)
		} else if given(name) && cmd.Flag(name).Value.String() == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	for _, name := range []string{"listen", "connect", "sysroot", "save"} {
		if given(name) && f.cluster {
			return fmt.Errorf("--%s does not go with --cluster", name)
		}
	}
	switch {
	case given("rated-gbps") && !f.cluster && !given("connect"):
		return errors.New("--rated-gbps needs --cluster or --connect")
	case given("rated-gbps") && !(f.ratedGbps >= 0.001 && f.ratedGbps <= 10000):
		return fmt.Errorf("--rated-gbps %v is not from 0.001 to 10000", f.ratedGbps)
	case f.wait < time.Second || f.wait > time.Hour:
		return fmt.Errorf("--wait %v is not from 1s to 1h", f.wait)
	}
	return nil
}

func (f *doctorFlags) clusterOptions(cmd *cobra.Command) cluster.Options {
	return cluster.Options{
		Probe:   func(ctx context.Context) (probe.Facts, []string) { return probeHost(ctx, os.Environ()) },
		Timeout: f.timeout, Wait: f.wait, AllPairs: f.allPairs, Strict: f.strict, RatedGbps: f.ratedGbps, Log: cmd.ErrOrStderr(),
	}
}

func (f *doctorFlags) checkCluster(cmd *cobra.Command) error {
	launch, err := cluster.FindLaunch(os.LookupEnv, f.leader, f.hosts)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), unix.SIGTERM)
	defer stop()
	if launch.Leads() {
		if err := f.checkFiles(); err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "weft:", err) // before the wait for the other tasks
			cluster.CallOff(ctx, launch, f.clusterOptions(cmd).Wait)
			return exitError{status: 1}
		}
	}
	err = cluster.Run(ctx, launch, f.clusterOptions(cmd), func(report cluster.Report) error {
		// The files come first, as printing to a closed pipe ends the process.
		return errors.Join(f.writeFiles(report), printDoctor(cmd.OutOrStdout(), report, f.json), f.outcome(report.FindingList()))
	})
	if errors.Is(err, cluster.ErrFailedElsewhere) {
		return exitError{status: 1} // a line from each host would bury the report
	}
	return err
}

// outcome takes findings with the worst first.
func (f *clusterFlags) outcome(findings finding.List) error {
	if findings.Count(finding.Problem) == 0 && (!f.strict || findings.Count(finding.Warning) == 0) {
		return nil
	}
	return fmt.Errorf("fix this first: %s", log.Printable(findings[0].Title))
}
