package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"weft/internal/host/topo"
	"weft/internal/tool/finding"
	topotool "weft/internal/tool/topo"
)

type topoCheckReport struct {
	File     string           `json:"file"`
	Library  topotool.Library `json:"library"`
	OK       bool             `json:"ok"`
	Findings topoFindings     `json:"findings"`
}

type topoCheckFlags struct {
	*topoFlags
	fix, json, alone bool
}

func newTopoCheckCommand(shared *topoFlags) *cobra.Command {
	flags := topoCheckFlags{topoFlags: shared}
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Check a topology file against this machine and NCCL's parser",
		Long: `Say what NCCL would refuse in a topology file, and what it would ignore without a word.
FILE may be -. The exit status is 1 if there is an error; with --fix, if one remains.`,
		Example: `  weft topo check topo.xml
  weft topo check --fix topo.xml > repaired.xml`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, arguments []string) error { return flags.run(cmd, arguments[0]) },
	}
	cmd.Flags().BoolVar(&flags.fix, "fix", false, "print the repaired file, and the findings on standard error")
	cmd.Flags().BoolVar(&flags.json, "json", false, "print JSON")
	cmd.Flags().BoolVar(&flags.alone, "no-machine", false, "check only the file itself, as when it is for another machine")
	cmd.MarkFlagsMutuallyExclusive("fix", "json")
	return cmd
}

func checkTopoInput(cmd *cobra.Command, name string, machine *topotool.Machine, library topotool.Library) (topotool.Report, error) {
	if name != "-" {
		return topotool.CheckFile(name, machine, library), nil
	}
	data, err := readTopoInput(cmd, name)
	return topotool.Check(data, machine, library), err
}

func (f topoCheckFlags) run(cmd *cobra.Command, name string) (err error) {
	var machine *topotool.Machine
	if !f.alone {
		if machine, err = readTopoMachine("sysroot", f.sysroot); err != nil {
			return err
		}
	}
	library := f.library(cmd).For(machine)
	report, err := checkTopoInput(cmd, name, machine, library)
	if err != nil {
		return err
	}
	out, shown := cmd.OutOrStdout(), topo.Printable(name)
	switch {
	case f.json:
		err = printTopoJSON(out, topoCheckReport{name, library, !report.Failed(), topoFindings(report.Findings)})
	case f.fix:
		err = printTopoRepair(out, cmd.ErrOrStderr(), report)
		report.Findings = slices.DeleteFunc(report.Findings, func(found finding.Finding) bool { return found.Repaired })
	default:
		for _, found := range report.Findings {
			printTopoFinding(out, found)
		}
		if !report.Failed() {
			fmt.Fprintf(out, "%s: %s can use it\n", shown, library)
		}
	}
	if err == nil && report.Failed() {
		return fmt.Errorf("%s has errors", shown)
	}
	return err
}

func printTopoRepair(out, notes io.Writer, report topotool.Report) error {
	for _, found := range report.Findings {
		if found.Repaired {
			fmt.Fprintln(notes, "repaired:", found)
		} else {
			printTopoFinding(notes, found)
		}
	}
	if report.File == nil {
		return nil
	}
	_, err := io.WriteString(out, topo.Format(report.File))
	return err
}
