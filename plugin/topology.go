package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/gdr"
	"weft/internal/gdr/gpu"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	"weft/internal/platform"
	"weft/internal/sys/cenv"
	"weft/plugin/rails"
)

// topology is the PCI tree as NCCL will see it. NCCL reads the file anew for each communicator, after init.
type topology struct {
	nics    []transport.RailInfo
	machine func() *topo.Machine // the walk through sysfs is spared where no place matters
	file    *topo.Element        // nil if there is none
	// given says that the file is the user's or the hypervisor's, and so stays as it is.
	given bool
	// own is weft's value for the variable, if it has one.
	own []platform.Preset
}

func readTopology(nics []transport.RailInfo) *topology {
	t := &topology{nics: nics, machine: sync.OnceValue(func() *topo.Machine { return topo.Read(sysroot.Live) })}
	name, isSet := cenv.Lookup(topo.EnvFile)
	if ownName.MatchString(name) {
		name, isSet = "", false
		t.own = []platform.Preset{{Name: topo.EnvFile, Value: topo.DefaultFile, Why: "NCCL's default, in the place of a file that weft wrote for another process"}}
	}
	// NCCL too goes on without a file that is missing, and fails by itself on a bad one.
	data, err := topo.ReadRegularFile(cmp.Or(name, topo.DefaultFile))
	t.file, _ = topo.Parse(data)
	t.given = isSet || err == nil
	return t
}

func (t *topology) layout() rails.Layout { return rails.NewLayout(t.machine(), t.file, t.nics) }

// layoutOfStandbys is empty where no distance matters.
func (t *topology) layoutOfStandbys() rails.Layout {
	forGPU := len(t.nics) > 1 && slices.ContainsFunc(t.nics, func(nic transport.RailInfo) bool { return nic.GPU || nic.DMABuf })
	forOrder := len(t.nics) > 2 && slices.ContainsFunc(t.nics, func(nic transport.RailInfo) bool { return nic.PCIPath != "" })
	if !forGPU && !forOrder {
		return rails.Layout{}
	}
	return t.layout()
}

func (t *topology) spansCards(groups []rails.Group) bool {
	return slices.ContainsFunc(groups, func(g rails.Group) bool { return len(g.Cards(t.nics)) > 1 })
}

// complete writes a file if there is none, and sysfs would mislead NCCL in this rank or another of the host.
func (t *topology) complete(groups []rails.Group, instanceType string) error {
	// On Grace, NVLink may join several hosts. NCCL up to 2.26 takes them for one if it is given a file.
	if t.given || runtime.GOARCH == "arm64" {
		return nil
	}
	// It also takes a host for two if only some ranks have a file, and each may have its own NCCL_IB_HCA.
	othersMay := rails.CanJoinCards(sysroot.Live, rdma.ListDevices(sysroot.Live))
	if !othersMay && instanceType == "" && !t.spansCards(groups) {
		return nil
	}
	machine := t.machine()
	processor, _ := topo.ReadProcessor(sysroot.Live)
	draft := machine.NewDraft(topo.FileVersion(gpuVendor(machine)), processor)
	var reasons []string
	if hidden := machine.EC2Layout(instanceType); hidden != nil {
		for _, group := range hidden {
			draft.Place(group)
		}
		reasons = append(reasons, instanceType+" does not show which GPUs are near which NIC")
	}
	if rails.NewLayout(machine, draft.System, t.nics).Widen(draft, t.nics, groups) {
		reasons = append(reasons, "NCCL would plan for one card's PCI link on a device of several cards")
	}
	if reasons == nil && othersMay {
		reasons = append(reasons, "another rank of this host may need a file for a device of several cards, and all ranks or none must have one")
	}
	if reasons == nil {
		return nil
	}
	why := strings.Join(reasons, ", and ")
	name, err := keepInMemory(topo.Format(draft.System))
	if err != nil {
		return fmt.Errorf("%s, and weft cannot write a topology file to correct that: %w", why, err)
	}
	t.file, t.own = draft.System, []platform.Preset{{Name: topo.EnvFile, Value: name, Why: why}}
	return nil
}

func gpuVendor(machine *topo.Machine) gdr.Vendor {
	if loaded := gpu.Loaded(); loaded != nil {
		return loaded.Vendor()
	}
	const amd = "0x1002"
	if slices.ContainsFunc(machine.GPUs(), func(d *topo.Device) bool { return d.Model.Vendor != amd }) {
		return gdr.NVIDIA
	}
	return gdr.AMD
}

const memoryFile = "weft-topology"

// keepInMemory returns the name of a file that lasts as long as the process. The name has the
// process's number, since in a child that inherits it /proc/self would lead to some other file.
func keepInMemory(text string) (name string, err error) {
	self, err := os.Readlink("/proc/self")
	if err != nil {
		return "", err
	}
	fd, err := unix.MemfdCreate(memoryFile, unix.MFD_CLOEXEC)
	if err != nil {
		return "", os.NewSyscallError("memfd_create", err)
	}
	name = fmt.Sprintf("/proc/%s/fd/./%d", self, fd)
	if err := os.WriteFile(name, []byte(text), 0); err != nil {
		return "", errors.Join(err, unix.Close(fd))
	}
	return name, nil
}

// ownName matches a name that weft made in another process, or before an exec. By now it
// may lead to any file, even a pipe, so only its spelling can tell.
var ownName = regexp.MustCompile(`^/proc/\d+/fd/\./\d+$`)
