// Package probe finds out what a host's files do not show: the environment, the
// interfaces, and what its libraries do when they are loaded. The result is plain
// data, so that a snapshot can carry it.
package probe

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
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
	// TopologyFile is NCCL_TOPO_FILE as an absolute path.
	TopologyFile string `json:",omitzero"`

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
}

// Libraries is the state of the two transport libraries.
type Libraries struct {
	Libfabric, Verbs Library
	Devices          map[string]VerbsDevice
}

// Library is a shared library that was loaded, or why it was not.
type Library struct {
	Path, Version, Error string `json:",omitzero"`
}

// VerbsDevice is what came of opening an RDMA device.
type VerbsDevice struct {
	Error string      `json:",omitzero"`
	MTU   map[int]int // by port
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
	// Info and Warnings are the lines that it logged as it started.
	Info, Warnings []string
	// Topology is the file that it wrote for NCCL.
	Topology string `json:",omitzero"`
}

// Device is one of a plugin's devices, as NCCL sees it.
type Device struct {
	Name, PCIPath string
	SpeedMbps     int
	TakesGPU      bool
	LatencyMicros int `json:",omitzero"`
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

// LinkMTU returns the MTU of an interface, or 0 if there is none of that name.
func (f Facts) LinkMTU(name string) int {
	if at := slices.IndexFunc(f.Links, func(l netif.Link) bool { return l.Name == name }); at >= 0 {
		return f.Links[at].MTU
	}
	return 0
}

// Saved returns the facts in a snapshot. A bare tree of files has none, and is
// checked with the given environment.
func Saved(root sysroot.Root, environ []string) (Facts, error) {
	if !root.Exists(SavedPath) {
		env, warnings := ReadEnvironment(only(environ, related), "")
		return Facts{Host: "a saved tree", Env: shareable(env), ConfWarnings: redact(warnings), TopologyFile: env[topo.EnvFile].Value}, nil
	}
	file, err := root.Open(SavedPath)
	if err != nil {
		return Facts{}, err
	}
	defer file.Close()
	var facts Facts
	if err := json.NewDecoder(config.Decode(file)).Decode(&facts); err != nil {
		return Facts{}, fmt.Errorf("the snapshot's %s is damaged: %w", SavedPath[1:], err)
	}
	return facts, nil
}
