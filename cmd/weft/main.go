// Command weft checks, measures and explains the weft network plugin for NCCL and RCCL.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"weft/internal/tool/bench"
	"weft/internal/tool/child"
	"weft/internal/tool/conformance"
	"weft/internal/tool/doctor/probe"
)

func main() {
	child.Main(conformance.RankRole, bench.RankRole, bench.TrialRole, probe.Role)
	if err := newRootCommand().ExecuteContext(context.Background()); err != nil {
		exit, chosen := errors.AsType[exitError](err)
		if !chosen {
			exit = exitError{1, err}
		}
		if exit.cause != nil {
			fmt.Fprintln(os.Stderr, "weft:", err)
		}
		os.Exit(exit.status)
	}
}

// exitError chooses the exit status. With no cause it prints nothing.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string {
	if e.cause == nil {
		return fmt.Sprint("exit status ", e.status)
	}
	return e.cause.Error()
}

func (e exitError) Unwrap() error { return e.cause }

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "weft",
		Short: "Check, measure and explain the weft network plugin for NCCL and RCCL",
		Long: `weft is a network plugin for NCCL and RCCL, and this command checks, measures and explains it.

A job uses the plugin with NCCL_NET_PLUGIN=weft. NCCL_NET=weft forbids a silent fallback to another network.`,
		Example: `  weft check    # does the plugin obey NCCL's rules on this machine?
  weft bench    # how fast is it, beside a plain TCP socket?`,
		// main prints the error once; a page of usage would bury it.
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(newVersionCommand())
	root.AddCommand(newEnvCommand())
	root.AddCommand(newCheckCommand())
	root.AddCommand(newBenchCommand())
	root.AddCommand(newTopCommand())
	root.AddCommand(newMetricsCommand())
	root.AddCommand(newDoctorCommand())
	root.AddCommand(newTopoCommand())
	root.AddCommand(newManCommand())
	return root
}
