package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"weft/internal/tool/conformance"
)

type checkFlags struct {
	options conformance.Options
	pattern string
	list    bool
	json    bool
}

func newCheckCommand() *cobra.Command {
	var flags checkFlags
	command := &cobra.Command{
		Use:   "check [LIBRARY]",
		Short: "Test a network plugin against the rules that NCCL relies on",
		Long: `Test a network plugin against the rules that NCCL relies on. Needs no GPU.

Each case loads LIBRARY as NCCL does, in processes of its own, and verifies every byte.
By default LIBRARY is ` + checkedByDefault + `: the one installed with this command, or else on the loader's search path.
Ranks inherit the environment; NCCL_SOCKET_IFNAME is lo unless it is set.`,
		Example: `  weft check                                # weft itself
  weft check --run 'abort|killed'           # some cases
  weft check --device 0,1 ./libnccl-net.so  # another plugin, from device 0 to device 1
  weft check --shrink 32 --stretch 10       # on an emulated machine`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, arguments []string) error {
			flags.options.Library = libraryToCheck(arguments)
			return flags.run(cmd.Context(), cmd.OutOrStdout())
		},
	}
	set := command.Flags()
	set.StringVar(&flags.pattern, "run", "", "run only the cases whose names match this `REGEX`")
	set.BoolVar(&flags.list, "list", false, "list the cases and their rules instead of running them")
	set.BoolVar(&flags.json, "json", false, "print JSON")
	set.IntVar((*int)(&flags.options.ABI), "abi", 0, "use the table ncclNetPlugin_v`N` instead of the newest")
	set.IntSliceVar(&flags.options.Devices, "device", []int{0}, "device `INDEX`, or one for each of the two ranks")
	set.IntVar(&flags.options.Shrink, "shrink", 1, "divide bulk sizes and repeat counts by `N`")
	set.Float64Var(&flags.options.Stretch, "stretch", 1, "multiply deadlines by `FACTOR`")
	return command
}

func (f *checkFlags) run(ctx context.Context, out io.Writer) error {
	cases, err := f.selectCases()
	switch {
	case err != nil:
		return err
	case f.list && f.json:
		return json.NewEncoder(out).Encode(cases)
	case f.list:
		for _, c := range cases {
			fmt.Fprintf(out, "%-26s %s\n", c.Name, c.Rule)
		}
		return nil
	}
	if os.Getenv("NCCL_SOCKET_IFNAME") == "" {
		f.options.Env = []string{"NCCL_SOCKET_IFNAME=lo"}
	}

	report := checkReport{Library: f.options.Library}
	text := out
	if f.json {
		text = io.Discard
	}
	fmt.Fprintln(text, "Checking", report.Library)
	for _, c := range cases {
		result := conformance.Run(ctx, c, f.options)
		report.add(result)
		printCheckResult(text, result)
		if result.Unusable {
			fmt.Fprintln(text, "No case can run without a usable plugin.")
			break
		}
	}
	fmt.Fprintf(text, "%d passed, %d failed\n", report.Passed, report.Failed)
	if f.json {
		if err := json.NewEncoder(out).Encode(report); err != nil {
			return err
		}
	}
	if report.Failed > 0 {
		os.Exit(1) // an error would be printed, and the count is to be the last line
	}
	return nil
}

func (f *checkFlags) selectCases() ([]conformance.Case, error) {
	switch devices := f.options.Devices; {
	case len(devices) > 2 || slices.ContainsFunc(devices, func(index int) bool { return index < 0 }):
		return nil, errors.New("--device takes one or two indices, from 0 up")
	case f.options.Shrink < 1:
		return nil, errors.New("--shrink must be 1 or more")
	case !(f.options.Stretch > 0 && f.options.Stretch <= 1e4):
		return nil, errors.New("--stretch must be above 0, and at most 10000")
	}
	pattern, err := regexp.Compile(f.pattern)
	if err != nil {
		return nil, fmt.Errorf("--run: %w", err)
	}
	cases := conformance.Matching(pattern)
	if len(cases) == 0 {
		return nil, fmt.Errorf("no case matches %q; see 'weft check --list'", f.pattern)
	}
	return cases, nil
}

type checkReport struct {
	Library string               `json:"library"`
	Passed  int                  `json:"passed"`
	Failed  int                  `json:"failed"`
	Cases   []conformance.Result `json:"cases"`
}

func (r *checkReport) add(result conformance.Result) {
	r.Cases = append(r.Cases, result)
	if result.Passed {
		r.Passed++
	} else {
		r.Failed++
	}
}

func printCheckResult(out io.Writer, result conformance.Result) {
	if result.Passed {
		fmt.Fprintf(out, "ok    %-26s %5.2f s\n", result.Name, result.Seconds)
		return
	}
	fmt.Fprintf(out, "FAIL  %-26s %5.2f s\n", result.Name, result.Seconds)
	for line := range strings.Lines("rule: " + result.Rule + "\n" + result.Failure + "\n" + result.Log) {
		fmt.Fprint(out, "      ", line)
	}
}
