package conformance

import (
	"reflect"
	"slices"
	"strings"

	"weft/internal/tool/nccl"
)

var loadingCases = []Case{
	solo("table", "The table has a name and every required slot, and init yields a device.", table),
	solo("properties", "getProperties writes every field, with values that NCCL can use.", properties),
	solo("stable-properties", "Devices and their properties stay the same for the life of the process.", stableProperties),
	solo("repeated-init", "init may be repeated, and neither it nor another context's finalize disturbs live comms.", repeatedInit),
	solo("reload", "The plugin works after dlclose and dlopen; up to v8, also with no new init.", reload),
}

// table adds to what every rank checks as it loads the plugin.
func table(r *rank) {
	r.expect(r.net.Name() != "", "the table's name is empty")
}

func (r *rank) allProperties() []nccl.Properties {
	count, err := r.net.Devices()
	r.must(err)
	all := make([]nccl.Properties, count)
	for device := range all {
		all[device], err = r.net.Properties(device)
		r.must(err)
	}
	return all
}

func properties(r *rank) {
	all := r.allProperties()
	r.expect(len(all) <= 128, "%d devices, where NCCL has room for 128", len(all))
	names := map[string]bool{}
	for device, p := range all {
		expect := func(holds bool, rule string) { r.expect(holds, "device %d: %s; got %+v", device, rule, p) }
		expect(p.Name != "" && !names[p.Name], "name must be unique and not empty")
		names[p.Name] = true
		expect(p.PCIPath == "" || strings.HasPrefix(p.PCIPath, "/sys/devices/"), "pciPath must be NULL or resolved")
		expect(p.PtrSupport&nccl.PointerHost != 0 && p.PtrSupport < 8, "ptrSupport must include host memory, and only known bits")
		expect(p.RegIsGlobal == 0 || p.RegIsGlobal == 1, "regIsGlobal must be 0 or 1")
		expect(p.ForceFlush == 0 || p.ForceFlush == 1, "forceFlush must be 0 or 1")
		expect(p.Latency >= 0, "latency must not be negative")
		expect(p.MaxComms > 0, "maxComms must be positive")
		expect(p.MaxRecvs >= 1 && p.MaxRecvs <= nccl.MaxGroup, "maxRecvs must be from 1 to 8")
		expect(p.NetDeviceType == 0, "netDeviceType must be 0")
		if r.net.ABI() >= 9 {
			expect(len(p.Members) > 1 || slices.Equal(p.Members, []int{device}), "vProps must name the device or its members")
			expect(p.MaxP2PBytes >= gib && p.MaxP2PBytes <= 1<<40, "maxP2pBytes must be from 1 GiB to 1 TiB")
			expect(p.MaxCollBytes >= 512*mib, "maxCollBytes must be 512 MiB or more")
		}
		if r.net.ABI() >= 11 {
			expect(p.MaxMultiRequestSize >= 1, "maxMultiRequestSize must be positive")
		}
		expect(p.RailID >= -1 && p.PlaneID >= -1, "railId and planeId must be -1 or an id")
	}
}

func stableProperties(r *rank) {
	first := r.allProperties()
	expectSame := func(when string) {
		now := r.allProperties()
		r.expect(reflect.DeepEqual(first, now), "properties changed %s:\nfrom %+v\nto   %+v", when, first, now)
	}
	expectSame("between two calls")
	transferToSelf(r)
	expectSame("after traffic")
	r.must(r.net.Finalize())
	r.net = r.initialise(r.net.Library)
	expectSame("after a new init")
}

func transferToSelf(r *rank) {
	sending, receiving := r.selfLink()
	carryToSelf(sending, receiving, sample)
	sending.close()
	receiving.close()
}

func repeatedInit(r *rank) {
	for range 3 {
		sending, receiving := r.selfLink()
		first := r.net
		r.net = r.initialise(first.Library)
		transferToSelf(r)
		r.must(r.net.Finalize())

		carryToSelf(sending, receiving, sample)
		sending.close()
		receiving.close()
		r.must(first.Finalize())
		r.net = r.initialise(first.Library)
	}
}

func reload(r *rank) {
	transferToSelf(r)
	// NCCL 2.22 and 2.23, which know nothing past v8, reopen the library and take it to be initialised.
	if r.net.ABI() <= 8 {
		r.must(r.net.Reload())
		transferToSelf(r)
	}
	r.must(r.net.Finalize())
	r.must(r.net.Reload())
	r.pause()
	r.net = r.initialise(r.net.Library)
	transferToSelf(r)
}
