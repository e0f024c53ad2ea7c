package main

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"weft/internal/host/topo"
	"weft/internal/tool/doctor/snapshot"
	"weft/internal/tool/finding"
	topotool "weft/internal/tool/topo"
)

// topoFlags are those of every topo command.
type topoFlags struct {
	sysroot string
	rccl    bool
}

func newTopoCommand() *cobra.Command {
	var flags topoFlags
	cmd := &cobra.Command{
		Use:   "topo",
		Short: "Show the PCI tree as NCCL sees it, and write or check a topology file",
		Long: `In a virtual machine the PCI tree is flat, so NCCL takes every GPU to be far from
every NIC and turns GPUDirect off. A file named by NCCL_TOPO_FILE gives it the true tree.`,
		Example: `  weft topo show
  weft topo generate --vm /etc/pve/qemu-server/100.conf > topo.xml    # on the hypervisor
  weft topo check topo.xml                                            # in the guest`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.PersistentFlags().StringVar(&flags.sysroot, "sysroot", "", "read a snapshot instead of this machine: its file, or a `DIR` with its sys and proc")
	cmd.PersistentFlags().BoolVar(&flags.rccl, "rccl", false, "the file is for RCCL, which takes another version than NCCL; the default with AMD GPUs")
	cmd.AddCommand(newTopoShowCommand(&flags), newTopoGenerateCommand(&flags), newTopoCheckCommand(&flags))
	return cmd
}

// library is empty if the GPUs are to decide.
func (f topoFlags) library(cmd *cobra.Command) topotool.Library {
	switch {
	case f.rccl:
		return topotool.RCCL
	case cmd.Flags().Changed("rccl"):
		return topotool.NCCL
	}
	return ""
}

// readTopoMachine reads the snapshot that a flag names, or this machine if it names none.
func readTopoMachine(flag, name string) (*topotool.Machine, error) {
	root, release, err := snapshot.Open(name)
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", flag, err)
	}
	defer release()
	return topotool.ReadMachine(root), nil
}

// readTopoInput reads a file, or standard input for -.
func readTopoInput(cmd *cobra.Command, name string) ([]byte, error) {
	if name != "-" {
		return topo.ReadFile(name)
	}
	data, err := topo.MaxFileSize.ReadAll(cmd.InOrStdin())
	if err != nil {
		return nil, fmt.Errorf("read standard input: %w", err)
	}
	return data, nil
}

func printTopoJSON[Report topoShowReport | topoCheckReport](out io.Writer, report Report) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}

// topoFindingJSON is a finding with the field names of weft topo.
type topoFindingJSON struct {
	Severity string `json:"severity"`
	Code     string `json:"code"`
	Line     int    `json:"line,omitempty"`
	Problem  string `json:"problem"`
	Cure     string `json:"cure"`
	Repaired bool   `json:"repaired"`
}

type topoFindings finding.List

func (l topoFindings) MarshalJSON() ([]byte, error) {
	all := make([]topoFindingJSON, len(l))
	for i, f := range l {
		all[i] = topoFindingJSON{topoSeverity(f), f.ID, f.Line, f.Title, f.Cure, f.Repaired}
	}
	return json.Marshal(all)
}

// topoSeverity is the severity as weft topo spells it.
func topoSeverity(f finding.Finding) string {
	if f.Severity == finding.Problem {
		return "error"
	}
	return string(f.Severity)
}

func printTopoFinding(out io.Writer, f finding.Finding) {
	fmt.Fprintf(out, "%s: %s\n    cure: %s\n", topoSeverity(f), f, f.Cure)
}
