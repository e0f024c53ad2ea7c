package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"weft/internal/config"
)

// commit is set by scripts/build, which also knows that of a source archive.
var commit string

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print weft's release and commit",
		Example: "  weft version",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "weft %s (commit %s)\n", config.Release, cmp.Or(commit, "unknown"))
			return err
		},
	}
}
