package main

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"weft/internal/tool/cluster"
	"weft/internal/tool/doctor/matrix"
)

func (f *doctorFlags) tryRails(cmd *cobra.Command, arguments []string) error {
	flag, typed := "connect", f.connect
	if f.listen {
		flag, typed = "listen", strings.Join(arguments, "")
	}
	address, err := withDoctorPort(typed)
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	options := f.clusterOptions(cmd)
	if f.listen {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		fmt.Fprintf(options.Log, "waiting at %v for 'weft doctor --connect'\n", listener.Addr())
		return cluster.Serve(cmd.Context(), listener, options)
	}
	check, err := cluster.Connect(cmd.Context(), address, options)
	if err != nil {
		return err
	}
	report := matrix.NewReport(check)
	if err := printDoctor(cmd.OutOrStdout(), report, f.json); err != nil {
		return err
	}
	return f.outcome(report.Findings)
}

func withDoctorPort(typed string) (string, error) {
	host, port, err := cluster.SplitAddress(typed, cluster.DefaultPort)
	return net.JoinHostPort(host, strconv.Itoa(port)), err
}
