package main

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"weft/internal/config"
	"weft/internal/host/sysroot"
	"weft/internal/tool/bench"
	"weft/internal/tool/doctor"
	"weft/internal/tool/doctor/matrix"
)

const doctorPort = "7471"

func (f *doctorFlags) tryRails(cmd *cobra.Command, arguments []string) error {
	flag, typed := "connect", f.connect
	if f.listen {
		flag, typed = "listen", strings.Join(arguments, "")
	}
	address, err := withDoctorPort(typed)
	if err != nil {
		return fmt.Errorf("--%s: %w", flag, err)
	}
	facts, environ := probeHost(cmd.Context(), append(os.Environ(), matrix.Overrides(f.timeout)...))
	options := bench.Options{Log: cmd.ErrOrStderr(), Environ: environ}
	pairTest, err := matrix.Prepare(options, facts, doctor.Check(sysroot.Live, facts), f.timeout)
	if err != nil {
		return err
	}
	if f.listen {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		fmt.Fprintf(options.Log, "waiting at %v for 'weft doctor --connect'\n", listener.Addr())
		return pairTest.Serve(cmd.Context(), listener.(*net.TCPListener))
	}
	pairs, err := pairTest.Connect(cmd.Context(), address)
	if err != nil {
		return err
	}
	report := matrix.NewReport(pairs, facts.Env.Lookup)
	if err := printDoctor(cmd.OutOrStdout(), report, f.json); err != nil {
		return err
	}
	return doctorOutcome(report.Findings)
}

// withDoctorPort completes HOST, which may be an IPv6 address with or without brackets, to HOST:PORT.
func withDoctorPort(typed string) (string, error) {
	address := config.Clean(typed)
	bare := strings.Trim(address, "[]")
	if _, err := netip.ParseAddr(bare); err == nil || !strings.Contains(address, ":") {
		return net.JoinHostPort(bare, doctorPort), nil
	}
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", fmt.Errorf("%s is not HOST or HOST:PORT, such as node2 or [fd00::2]:%s", config.Quote(typed), doctorPort)
	}
	return address, nil
}
