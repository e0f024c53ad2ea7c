package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"weft/ib/verbs"
	"weft/internal/advice"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	"weft/internal/log"
	"weft/internal/tool/child"
	"weft/internal/tool/nccl"
	"weft/ofi/libfabric"
)

// Role is the process that a Prober starts. An executable that probes must pass it to child.Main.
var Role = child.Role{Name: "probe", Run: runChild}

// A child's first argument says as what it loads the others.
const (
	asNetwork  = "network"
	asProfiler = "profiler"
)

// runChild loads the first of the plugins that its arguments name and is there or, with no arguments, the transport libraries.
func runChild(parent child.Link) error {
	runtime.LockOSThread()
	names := os.Args[1:]
	if len(names) == 0 {
		return child.Send(parent, loadLibraries())
	}
	if names[0] == asProfiler {
		return child.Send(parent, loadProfiler(names[1:]))
	}
	if err := child.Send(parent, loadPlugin(names[1:])); err != nil {
		return err
	}
	nccl.Exit(0) // so that the plugin clears up after itself
	return nil
}

func loadPlugin(names []string) (plugin Plugin) {
	for _, name := range names {
		library, err := nccl.Open(name, nccl.NewestFirst)
		if plugin = (Plugin{Asked: name, Path: loadedPath(name)}); err != nil {
			plugin.Error = strings.TrimPrefix(err.Error(), "load plugin: ")
			continue
		}
		plugin.Profiler = profilerName(name)
		// Another maker's plugin is not started: there is no telling what its init does.
		if plugin.Name, plugin.ABI = library.Name(), int(library.ABI()); plugin.Name == WeftName {
			plugin.start(library)
		}
		break
	}
	return plugin
}

func loadProfiler(names []string) (plugin Plugin) {
	for _, name := range names {
		if plugin = (Plugin{Asked: name, Error: loadFailure(name)}); plugin.Error == "" {
			plugin.Path, plugin.Profiler = loadedPath(name), profilerName(name)
			break
		}
	}
	return plugin
}

func (p *Plugin) start(library *nccl.Library) {
	if err := p.listDevices(library); err != nil {
		p.Error = err.Error()
	}
	for _, line := range nccl.TakeLog() {
		text := strings.TrimPrefix(line.Text, "NET/weft ")
		if line.Level == nccl.LogWarn {
			p.Warnings = append(p.Warnings, text)
		} else {
			p.Info = append(p.Info, text)
		}
	}
	if json.Unmarshal([]byte(startupRecord(p.Asked)), &p.Startup) != nil {
		p.Startup = startupOfOldRelease(p.Info, p.Warnings)
	}
	p.addPlainWarnings()
	if file, written := p.Startup.Preset(topo.EnvFile); written {
		text, _ := topo.ReadRegularFile(file.Value) // NCCL's default file need not be there
		p.Topology = string(text)
	}
}

// addPlainWarnings keeps the warnings that the plugin logged without a notice. A long line may have been cut.
func (p *Plugin) addPlainWarnings() {
	for _, line := range p.Warnings {
		if !slices.ContainsFunc(p.Startup.Notices, func(n advice.Notice) bool { return strings.HasPrefix(log.Printable(n.Error()), line) }) {
			p.Startup.Notices = append(p.Startup.Notices, advice.Notice{Text: line})
		}
	}
}

func (p *Plugin) listDevices(library *nccl.Library) error {
	net, err := library.Init(nccl.Config{})
	if err != nil {
		return err
	}
	count, err := net.Devices()
	if err != nil {
		return err
	}
	for index := range count {
		device, err := net.Properties(index)
		if err != nil {
			return err
		}
		p.Devices = append(p.Devices, Device{
			Name: device.Name, Port: device.Port, PCIPath: device.PCIPath, SpeedMbps: device.Speed, TakesGPU: device.PtrSupport&^nccl.PointerHost != 0,
			LatencyMicros: int(device.Latency),
		})
	}
	return net.Finalize()
}

// rdma-core puts its release third in the version of the file.
var verbsFileName = regexp.MustCompile(`^libibverbs\.so\.1\.\d+\.(\d+\.\d+)`)

func loadLibraries() (found Libraries) {
	if library, err := libfabric.Load(); err != nil {
		found.Libfabric.Failure = failureOf(err)
	} else {
		found.Libfabric = Library{Path: loadedPath("libfabric.so.1"), Version: library.Version.String()}
	}
	library, err := verbs.Load()
	if err != nil {
		found.Verbs.Failure = failureOf(err)
		return found
	}
	found.Verbs.Path = loadedPath("libibverbs.so.1")
	file, _ := filepath.EvalSymlinks(found.Verbs.Path)
	if parts := verbsFileName.FindStringSubmatch(filepath.Base(file)); parts != nil {
		found.Verbs.Version = parts[1]
	}
	found.Devices = map[string]VerbsDevice{}
	for _, device := range rdma.ListDevices(sysroot.Live) {
		found.Devices[device.Name] = openDevice(library, device)
	}
	return found
}

func openDevice(library *verbs.Library, device rdma.Device) VerbsDevice {
	if err := rdma.CheckNode(sysroot.Live, device); err != nil {
		return VerbsDevice{Failure: failureOf(err)}
	}
	opened, err := library.Open(device.Name)
	if errors.Is(err, verbs.ErrUnlisted) {
		return VerbsDevice{Failure: failureOf(rdma.WhyUnlisted(sysroot.Live, device))}
	} else if err != nil {
		return VerbsDevice{Failure: failureOf(fmt.Errorf("open %s: %w", device.Name, rdma.ExplainLockedMemory(sysroot.Live, err, 0)))}
	}
	defer opened.Close()
	found := VerbsDevice{MTU: map[int]int{}}
	for _, port := range device.Ports {
		if state, err := opened.Port(port.Number); err == nil && state.MTU.Valid() {
			found.MTU[port.Number] = state.MTU.Bytes()
		}
	}
	if region, err := opened.RegisterDMABuf(nil, -1, 0, 0); err == nil {
		_ = region.Close()
	} else {
		found.DMABuf, _ = errors.AsType[unix.Errno](err)
	}
	return found
}
