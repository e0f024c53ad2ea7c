package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"weft/internal/config"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print weft's version",
		Example: "  weft version",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "weft", config.Release)
			return err
		},
	}
}
