package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/spf13/cobra"

	"weft/internal/config"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	"weft/internal/tool/doctor/snapshot"
	topotool "weft/internal/tool/topo"
	"weft/internal/tool/topo/generate"
	"weft/internal/tool/topo/vm"
)

type topoGenerateFlags struct {
	*topoFlags
	vm, guest, link string
	pairs           []string
	guess, force    bool
}

func newTopoGenerateCommand(shared *topoFlags) *cobra.Command {
	flags := topoGenerateFlags{topoFlags: shared}
	cmd := &cobra.Command{
		Use:   "generate",
		Short: "Print a topology file for a virtual machine",
		Long: `Print a file for NCCL_TOPO_FILE. Notes on where its facts come from go to standard error.

On the hypervisor, --vm carries the true tree over to the guest's addresses. In the guest,
--pair says what shares a switch; Azure's ND A100 v4 and H100 v5 and AWS's p4d need no flag.
A GPU is an address or its number in bus order, from 0 (also written GPU0). A NIC is an address or a name.
Join several with +, and add @NODE for the guest's NUMA node.

Where the pairs cannot be known the command fails, unless --guess is given.`,
		Example: `  weft topo generate --vm /etc/pve/qemu-server/100.conf > topo.xml
  virsh dumpxml trainer | weft topo generate --vm - > topo.xml
  weft topo generate --pair 0=mlx5_0,1=mlx5_1,2+3=mlx5_2@1 > topo.xml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			result, err := flags.generate(cmd)
			if err != nil {
				return err
			}
			for _, note := range result.Notes {
				fmt.Fprintln(cmd.ErrOrStderr(), "note:", note)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), topo.Format(result.File))
			return err
		},
	}
	set := cmd.Flags()
	set.StringVar(&flags.vm, "vm", "", "the VM's Proxmox configuration or libvirt XML; `FILE` may be -, or a path in the snapshot")
	set.StringVar(&flags.guest, "guest", "", "with --vm, take the guest's addresses from its `SNAPSHOT` (weft doctor --save)")
	set.StringArrayVar(&flags.pairs, "pair", nil, "in the guest, what shares a switch: `GPU=NIC,...`")
	set.StringVar(&flags.link, "link", "", "the real links, where the machine hides them: `GT/SxLANES`, as in 32x16")
	set.BoolVar(&flags.guess, "guess", false, "pair by bus order where nothing better is known; the file says so")
	set.BoolVar(&flags.force, "force", false, "write the tree out even if no file is needed")
	cmd.MarkFlagsMutuallyExclusive("vm", "pair")
	cmd.MarkFlagsMutuallyExclusive("guess", "pair")
	return cmd
}

func (f topoGenerateFlags) generate(cmd *cobra.Command) (generate.Result, error) {
	options := generate.Options{Library: f.library(cmd), Guess: f.guess, Force: f.force}
	if f.link != "" {
		var valid bool
		if options.Link, valid = topotool.ParseLink(config.Clean(f.link)); !valid {
			return generate.Result{}, fmt.Errorf("--link %s is not a PCIe link such as 32x16: 2.5, 5, 8, 16, 32 or 64 GT/s, then the lanes", config.Quote(f.link))
		}
	}
	if cmd.Flags().Changed("vm") {
		return f.onHypervisor(cmd, options)
	}
	if f.guest != "" {
		return generate.Result{}, errors.New("--guest goes with --vm; to use a guest's snapshot alone, name it with --sysroot")
	}
	machine, err := readTopoMachine("sysroot", f.sysroot)
	if err != nil {
		return generate.Result{}, err
	}
	if cmd.Flags().Changed("pair") {
		return generate.FromPairs(machine, strings.Join(f.pairs, ","), options)
	}
	return generate.InGuest(machine, options)
}

func (f topoGenerateFlags) onHypervisor(cmd *cobra.Command, options generate.Options) (generate.Result, error) {
	root, release, err := snapshot.Open(f.sysroot)
	if err != nil {
		return generate.Result{}, fmt.Errorf("--sysroot: %w", err)
	}
	defer release()
	data, err := readTopoInput(cmd, f.vm)
	if errors.Is(err, fs.ErrNotExist) && root != sysroot.Live {
		data, err = root.ReadFile(f.vm, topo.MaxFileSize)
	}
	if err != nil {
		return generate.Result{}, fmt.Errorf("--vm: %w", err)
	}
	host := topotool.ReadMachine(root)
	machine, err := vm.Parse(data, root, host)
	if err != nil {
		return generate.Result{}, fmt.Errorf("%s: %w", topo.Printable(f.vm), err)
	}
	var guest *topotool.Machine
	if f.guest != "" {
		if guest, err = readTopoMachine("guest", f.guest); err != nil {
			return generate.Result{}, err
		}
	}
	return generate.OnHypervisor(host, machine, guest, options)
}
