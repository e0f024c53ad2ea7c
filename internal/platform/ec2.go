package platform

import (
	"regexp"
	"slices"

	"weft/internal/host/sysroot"
)

const (
	dmi             = "/sys/class/dmi/id/"
	envDevicePolicy = "NCCL_NETDEVS_POLICY"
)

// ec2Families has AWS's figures for its own plugin. The first match counts.
var ec2Families = []struct {
	pattern       *regexp.Regexp
	latencyMicros int
	presets       []Preset
}{
	{regexp.MustCompile(`^p4de?\.24xlarge$`), 75, largeMessages},
	{regexp.MustCompile(`^p3dn\.24xlarge$`), 150, nil},
	{regexp.MustCompile(`^p5\.4xlarge$`), 75, nil},
	{regexp.MustCompile(`^p5e?\.`), 75, slices.Concat(largeMessages, largeNVLSChunks)},
	{regexp.MustCompile(`^(p5en|p6-b200)`), 35, slices.Concat(largeMessages, largeNVLSChunks, oneNICForEachGPU)},
	{regexp.MustCompile(`^p([5-9]|\d\d)`), 35, slices.Concat(largeMessages, largeNVLSChunks)},
	{regexp.MustCompile(`^g7e\.(8|12|24|48)xlarge$`), 35, largeMessages},
	{regexp.MustCompile(``), 75, nil},
}

var (
	largeMessages = []Preset{
		{envBufferSize, "8388608", "EFA needs more data in flight than NCCL's default allows"},
		{envChunkSize, "524288", "send and receive need larger messages to fill EFA"},
	}
	largeNVLSChunks = []Preset{
		{"NCCL_NVLSTREE_MAX_CHUNKSIZE", "524288", "the NVLS tree is much slower over EFA with NCCL's small chunks"},
		{"NCCL_NVLS_CHUNKSIZE", "524288", "it bounds NCCL_NVLSTREE_MAX_CHUNKSIZE"},
	}
	oneNICForEachGPU = []Preset{
		{envDevicePolicy, "max:1", "two GPUs share a PCI switch, and are fastest when each keeps to one NIC"},
	}
)

// PresetsFor leaves out the limit of one device for each GPU where that would leave NICs unused.
func (p Platform) PresetsFor(devices int, gpus func() int) []Preset {
	return slices.DeleteFunc(slices.Clone(p.Presets), func(preset Preset) bool { return preset.Name == envDevicePolicy && devices > gpus() })
}

// EC2 is for a host with EFA. Only the firmware is asked for the instance type.
func EC2(root sysroot.Root) Platform {
	if root.Text(dmi+"sys_vendor") != "Amazon EC2" {
		return Platform{}
	}
	p := Platform{InstanceType: root.Text(dmi + "product_name")}
	for _, family := range ec2Families {
		if !family.pattern.MatchString(p.InstanceType) {
			continue
		}
		p.LatencyMicros = family.latencyMicros
		for _, preset := range family.presets {
			preset.Why = "AWS's value for " + p.InstanceType + "; " + preset.Why
			p.Presets = append(p.Presets, preset)
		}
		break
	}
	// Its NICs deny keeping lines whole only because they may deliver the same bytes twice.
	if p.InstanceType == "p5en.48xlarge" {
		p.WritesWholeLines, p.NICSpeedMbps = true, 200_000
	}
	return p
}
