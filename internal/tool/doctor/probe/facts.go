// Package probe finds out what a host's files do not show: the environment, the
// interfaces, and what its libraries do when they are loaded. The result is plain
// data, so that a snapshot can carry it.
package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"reflect"

	"golang.org/x/sys/unix"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	"weft/internal/preflight"
)

// SavedPath is where a snapshot keeps the Facts.
const SavedPath = "/weft-doctor.json"

// Facts is what was found on a running host.
type Facts struct {
	Host    string
	Release string // of the weft command
	// Probed is false for a bare tree of files, of which only Env is known.
	Probed bool

	Env          config.Environment // without unrelated variables and secrets
	ConfWarnings []string
	// ConfFailures name the configuration files that were refused, and ConfNotes those that not every release reads.
	ConfFailures, ConfNotes []string `json:",omitzero"`
	// Modules has the modulefile and line of each variable that a loaded module has set.
	Modules map[string]string `json:",omitzero"`
	// TopologyFile and GraphFile are NCCL_TOPO_FILE and NCCL_GRAPH_FILE as absolute paths.
	TopologyFile, GraphFile string `json:",omitzero"`
	// Unreadable says why a file of those two cannot be read, by its path.
	Unreadable map[string]string `json:",omitzero"`
	// FreeSharedMemory is the bytes that can be written to /dev/shm, or nil if that is unknown.
	FreeSharedMemory *uint64 `json:",omitzero"`
	// VisibleGPUs counts those that CUDA_VISIBLE_DEVICES or its like leaves, or is 0 if none is set.
	VisibleGPUs int `json:",omitzero"`

	Links []netif.Link
	// SpeedsMbps is by name. In a container, /sys may show the NICs of another network namespace.
	SpeedsMbps  map[string]int `json:",omitzero"`
	LinksError  string         `json:",omitzero"`
	CommIDAddrs []netip.Addr   // what the host in NCCL_COMM_ID resolved to

	Libraries Libraries
	// Searched has what NCCL finds for each entry of NCCL_NET_PLUGIN, in order.
	Searched []Plugin
	// Weft is the first weft among those, or else the one that goes with this command.
	Weft Plugin
	// Profiler is what NCCL finds for NCCL_PROFILER_PLUGIN. It is nil in a snapshot of release 0.2.0.
	Profiler *Plugin `json:",omitzero"`
}

// Failure is why something does not load or open. Its Error is empty if it does.
type Failure struct {
	Error string      `json:",omitzero"`
	Cure  advice.Cure `json:",omitzero"`
}

func failureOf(err error) Failure {
	notice := advice.From(advice.Other, err)
	return Failure{Error: notice.Text, Cure: notice.Cure}
}

// Notice returns the failure as one.
func (f Failure) Notice() advice.Notice { return advice.Notice{Text: f.Error, Cure: f.Cure} }

// Libraries is the state of the two transport libraries.
type Libraries struct {
	Libfabric, Verbs Library
	Devices          map[string]VerbsDevice
}

// Library is a shared library that was loaded, or why it was not.
type Library struct {
	Path, Version string `json:",omitzero"`
	Failure
}

// VerbsDevice is what came of opening an RDMA device.
type VerbsDevice struct {
	Failure
	MTU map[int]int // by port
	// DMABuf is the answer to registering descriptor -1.
	DMABuf unix.Errno
}

// Plugin is what came of loading a network plugin. Only weft is started.
type Plugin struct {
	Asked   string // the name given to the loader
	Path    string
	Error   string `json:",omitzero"`
	Name    string // of its table
	ABI     int
	Devices []Device
	// Profiler is the name of its profiler, if it has one.
	Profiler string `json:",omitzero"`
	// Startup is its own record of how it started. Info and Warnings are the lines that it logged, for people to read.
	Startup        preflight.Startup `json:",omitzero"`
	Info, Warnings []string
	// Topology is the file that it wrote for NCCL.
	Topology string `json:",omitzero"`
}

// Device is one of a plugin's devices, as NCCL sees it.
type Device struct {
	Name, PCIPath       string
	SpeedMbps           int
	TakesGPU            bool
	LatencyMicros, Port int `json:",omitzero"`
}

// WeftName is the name of weft's table.
const WeftName = "weft"

// Resolve is a netif.Resolver that repeats what the host's own resolver said.
func (f Facts) Resolve(string) ([]netip.Addr, error) {
	if len(f.CommIDAddrs) == 0 {
		return nil, errors.New("its host name does not resolve")
	}
	return f.CommIDAddrs, nil
}

// Saved returns the facts in a snapshot. A bare tree of files has none, and is
// checked with the given environment.
func Saved(root sysroot.Root, environ []string) (Facts, error) {
	if !root.Exists(SavedPath) {
		env, warnings := ConfFiles{RCCL: UsesRCCL(root)}.Read(only(environ, related))
		facts := Facts{
			Host: "a saved tree", Env: shareable(env), Modules: findModules(environ), VisibleGPUs: visibleGPUs(config.NewEnvironment(environ)),
			TopologyFile: env[topo.EnvFile].Value, GraphFile: env[preflight.EnvGraphFile].Value,
		}
		facts.addConfFaults(warnings)
		return facts, nil
	}
	file, err := root.Open(SavedPath)
	if err != nil {
		return Facts{}, err
	}
	defer file.Close()
	var facts Facts
	if err := json.NewDecoder(config.Decode(sysroot.MaxFile.Reader(file))).Decode(&facts); err != nil {
		return Facts{}, fmt.Errorf("the snapshot's %s is damaged: %w", SavedPath[1:], err)
	}
	if weft := &facts.Weft; reflect.ValueOf(weft.Startup).IsZero() {
		weft.Startup = startupOfOldRelease(weft.Info, weft.Warnings)
	}
	return facts, nil
}
