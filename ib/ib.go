// Package ib is the ibverbs back end, for InfiniBand and RoCE. A rail is a port,
// a lane is a completion queue with shared receive slots, and a path is a
// reliable-connected queue pair.
package ib

import (
	"errors"
	"fmt"
	"slices"

	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/gdr"
	"weft/internal/gdr/gpu"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/log"
	"weft/internal/sys/cenv"
)

// Config is what the back end needs.
type Config struct {
	Settings config.Settings
	// Host names this machine in messages.
	Host  string
	Log   log.Logger
	Guard fault.Guard
	// Optional says that TCP can take over, so that Open should rather fail than a connection.
	Optional bool
}

// Backend is what Open found.
type Backend struct {
	// Rails ends with those that start down.
	Rails []transport.Rail
	// GPUDirect says, for each other rail, whether it reaches GPU memory.
	GPUDirect []gdr.Result
	// Ports describe each of those in a line.
	Ports    []string
	Warnings []string
	// Notices are about the choice of ports.
	Notices []advice.Notice
}

// Open returns a rail for each usable port. Call it on NCCL's thread, where the
// rank's GPU is current. Its error is rdma.ErrNoDevices or rdma.ErrDisabled if
// nothing is wrong but verbs is not for this host.
func Open(c Config) (Backend, error) {
	devices := rdma.ListDevices(sysroot.Live)
	selection, err := rdma.Choose(sysroot.Live, devices, c.Settings.IB)
	if err != nil {
		return Backend{}, err
	}
	library, err := verbs.Load()
	if err != nil {
		return Backend{}, err
	}
	shared := &common{
		library: library, settings: c.Settings.IB, connectTimeout: c.Settings.ConnectTimeout,
		host: c.Host, log: c.Log, guard: c.Guard,
	}
	shared.singleThreaded = slices.ContainsFunc([]string{"MLX5_SINGLE_THREADED", "BNXT_SINGLE_THREADED", "IONIC_LOCKFREE"}, func(name string) bool {
		value, _ := cenv.Lookup(name)
		return value != "" && value != "0"
	})
	host, runtime := gdr.Inspect(sysroot.Live, c.Settings), gpu.Loaded()
	shared.runtime, shared.amd = runtime, slices.Contains(host.VendorsFor(runtime), gdr.AMD)
	backend := Backend{Notices: selection.Warnings}
	open := func(choice rdma.Choice) (*rail, gdr.Result, error) {
		device := devices[slices.IndexFunc(devices, func(d rdma.Device) bool { return d.Name == choice.Device })]
		r, err := shared.openRail(device, choice)
		if err != nil {
			return nil, gdr.Result{}, err
		}
		result := host.CheckNIC(r.asNIC(device.PCIPath), runtime)
		r.offerGPU(result)
		return r, result, nil
	}
	var failures []error
	for _, choice := range selection.Chosen {
		r, result, err := open(choice)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		backend.Rails, backend.GPUDirect = append(backend.Rails, r), append(backend.GPUDirect, result)
		backend.Ports = append(backend.Ports, fmt.Sprintf("%s is %s at %d Mb/s, %v", r.label, fabricName(r.port), r.info.SpeedMbps, choice.GID))
	}
	switch {
	case len(backend.Rails) == 0:
		return Backend{}, summarise(failures)
	case c.Optional:
		if err := checkLockLimit(backend.Rails); err != nil {
			return Backend{}, errors.Join(err, closeAll(backend.Rails))
		}
	}
	if len(failures) > 0 {
		backend.Warnings = append(backend.Warnings, fmt.Sprintf("an RDMA port is left out: %v", summarise(failures)))
	}
	backend.Warnings = append(backend.Warnings, warnOfDataDirect(backend.Rails)...)
	for _, choice := range selection.Waiting {
		if !c.Settings.Failover {
			break // nothing would move to it
		}
		if r, _, err := open(choice); err == nil { // most were never meant to be used
			backend.Rails = append(backend.Rails, r)
		}
	}
	return backend, nil
}

// summarise gives the first failure only: a host's NICs tend to fail alike.
func summarise(failures []error) error {
	if len(failures) == 1 {
		return failures[0]
	}
	return fmt.Errorf("%w (and %d more could not be opened)", failures[0], len(failures)-1)
}

func (c *common) openDevice(device rdma.Device) (*verbs.Device, error) {
	opened, err := c.library.Open(device.Name)
	switch {
	case err == nil:
		return opened, nil
	case fault.CheckDescriptors() != nil:
	case errors.Is(err, verbs.ErrUnlisted):
		return nil, rdma.WhyUnlisted(sysroot.Live, device)
	default:
		if node := rdma.CheckNode(sysroot.Live, device); node != nil {
			return nil, node
		}
	}
	return nil, fault.Explain(fmt.Errorf("open %s: %w", device.Name, explainLockLimit(err, 0)))
}

func closeAll(rails []transport.Rail) (err error) {
	for _, r := range rails {
		r.Halt()
		err = errors.Join(err, r.Close())
	}
	return err
}
