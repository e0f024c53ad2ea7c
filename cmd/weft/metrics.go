package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"weft/internal/monitor"
	"weft/internal/tool/metrics"
)

func newMetricsCommand() *cobra.Command {
	var address string
	var containers bool
	collector := metrics.Collector{Gather: monitor.Gather}
	cmd := &cobra.Command{
		Use:   "metrics [--peers] [--containers] [--listen [[HOST:]PORT]]",
		Short: "Print or serve the counters of running jobs for Prometheus",
		Long: `Print the counters of the processes here that use weft, in Prometheus's text
format: your own, or as root everybody's.

With --listen, serve them at /metrics, on loopback unless a host is given. Whoever
can reach that port sees all that this command sees.`,
		Example: `  weft metrics
  weft metrics --listen
  weft metrics --listen 0.0.0.0:9478`,
		RunE: func(cmd *cobra.Command, args []string) error {
			// A flag whose value is optional leaves a separate value among the arguments.
			if address == metrics.DefaultAddress && len(args) > 0 {
				address, args = args[0], args[1:]
			}
			if len(args) > 0 {
				return fmt.Errorf("unexpected argument %q; see '%s --help'", args[0], cmd.CommandPath())
			}
			if containers {
				if err := monitor.CheckContainerAccess(); err != nil {
					return err
				}
				collector.Gather = monitor.GatherContainers
			}
			if !cmd.Flags().Changed("listen") {
				return collector.Print(cmd.OutOrStdout())
			}
			listener, err := metrics.Listen(address)
			if err != nil {
				return err
			}
			cmd.PrintErrf("Serving http://%v/metrics\n", listener.Addr())
			return collector.Serve(listener)
		},
	}
	cmd.Flags().StringVar(&address, "listen", "", "serve over HTTP at this `address`")
	cmd.Flags().BoolVar(&collector.ByPeer, "peers", false, "give bytes, failovers and waits for each peer; the series then grow with pairs of ranks")
	cmd.Flags().BoolVar(&containers, "containers", false, "also show processes in containers with networks of their own; needs root")
	cmd.Flags().Lookup("listen").NoOptDefVal = metrics.DefaultAddress
	return cmd
}
