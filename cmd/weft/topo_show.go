package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"weft/internal/host/topo"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
	topotool "weft/internal/tool/topo"
)

type topoShowReport struct {
	File      string         `json:"file"` // empty if the tree is sysfs alone
	Tree      []*topo.Node   `json:"tree"`
	Distances []topoDistance `json:"distances"`
	Findings  topoFindings   `json:"findings"`

	gpus, nics []*topo.Device
}

type topoDistance struct {
	GPU      topo.BusID    `json:"gpu"`
	NIC      topo.BusID    `json:"nic"`
	Distance topo.Distance `json:"distance"`
}

func newTopoShowCommand(flags *topoFlags) *cobra.Command {
	var file string
	var noFile, asJSON bool
	cmd := &cobra.Command{
		Use:   "show",
		Short: "Draw the PCI tree and the GPU-to-NIC distances as NCCL will see them",
		Long: `Draw the PCI tree and the GPU-to-NIC distances as NCCL will see them.

Like NCCL, it applies the file that NCCL_TOPO_FILE names, or else
` + topo.DefaultFile + `. With --sysroot it applies only --file.`,
		Example: `  weft topo show
  weft topo show --file topo.xml --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			machine, err := readTopoMachine("sysroot", flags.sysroot)
			if err != nil {
				return err
			}
			name, library := file, flags.library(cmd).For(machine)
			if name == "" && !noFile && flags.sysroot == "" {
				name = topoFileInUse(library)
			}
			report, err := newTopoShowReport(machine, name, library)
			if err != nil {
				return err
			}
			if asJSON {
				return printTopoJSON(cmd.OutOrStdout(), report)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), report.text())
			return err
		},
	}
	cmd.Flags().StringVar(&file, "file", "", "apply this topology `FILE`")
	cmd.Flags().BoolVar(&noFile, "no-file", false, "apply no topology file")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.MarkFlagsMutuallyExclusive("file", "no-file")
	return cmd
}

func topoFileInUse(library topotool.Library) string {
	env, _ := probe.LiveConfFiles(library == topotool.RCCL).Read(os.Environ()) // weft env shows the warnings
	if name, isSet := env.Lookup(topo.EnvFile); isSet {
		return name
	}
	if _, err := os.Stat(topo.DefaultFile); err != nil {
		return ""
	}
	return topo.DefaultFile
}

func newTopoShowReport(machine *topotool.Machine, name string, library topotool.Library) (topoShowReport, error) {
	r := topoShowReport{Distances: []topoDistance{}, gpus: machine.GPUs(), nics: machine.FastNICs()}
	var file *topo.Element
	if name != "" {
		switch data, err := topo.ReadFile(name); {
		case errors.Is(err, fs.ErrNotExist):
			r.Findings = topoFindings(topotool.CheckFile(name, machine, library).Findings)
		case err != nil:
			return r, err
		default:
			checked := topotool.Check(data, machine, library)
			if !checked.Loads {
				return r, fmt.Errorf("%s would refuse %s; weft topo check says why", library, topo.Printable(name))
			}
			file, _ = topo.Parse(data) // as it is, not as repaired
			r.File, r.Findings = name, append(r.Findings, checked.Findings...)
		}
	}
	view := machine.View(file)
	r.Tree = append([]*topo.Node{}, view.CPUs...)
	for _, gpu := range r.gpus {
		for _, nic := range r.nics {
			r.Distances = append(r.Distances, topoDistance{gpu.ID, nic.ID, view.Distance(gpu.ID, nic.ID)})
		}
	}
	for _, f := range topotool.CheckTree(machine, view) {
		if !slices.ContainsFunc(r.Findings, func(known finding.Finding) bool { return known.String() == f.String() }) {
			r.Findings = append(r.Findings, f)
		}
	}
	return r, nil
}

func (r topoShowReport) text() string {
	var out strings.Builder
	if r.File != "" {
		fmt.Fprintf(&out, "With %s:\n\n", topo.Printable(r.File))
	}
	for _, cpu := range r.Tree {
		out.WriteString(topotool.Draw(cpu) + "\n")
	}
	if len(r.Distances) == 0 {
		fmt.Fprintf(&out, "No distances: the PCI bus has %d usable GPU(s) and %d NIC(s).\n", len(r.gpus), len(r.nics))
	} else {
		r.writeDistances(&out)
	}
	for _, found := range r.Findings {
		out.WriteString("\n")
		printTopoFinding(&out, found)
	}
	return out.String()
}

// writeDistances has a row for each NIC, as there may be 32.
func (r topoShowReport) writeDistances(out *strings.Builder) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, gpu := range r.gpus {
		fmt.Fprint(table, "\t", gpu.ID)
	}
	for row, nic := range r.nics {
		fmt.Fprint(table, "\n", topo.Printable(nic.Names[0]))
		for column := range r.gpus {
			fmt.Fprint(table, "\t", r.Distances[column*len(r.nics)+row].Distance)
		}
	}
	table.Flush()
	out.WriteString("\n\nPIX one switch, PXB several, PHB through the CPU, SYS between NUMA nodes.\n" +
		"By default GPUDirect needs PIX or PXB.\n")
}
