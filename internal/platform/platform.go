// Package platform holds what the makers of clouds and fabrics say that NCCL needs on them.
package platform

import (
	"fmt"

	"weft/internal/config"
)

// Preset is a variable that weft sets unless the user has.
type Preset struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	Why   string `json:"why"`
}

// Platform is what is special about a kind of host. The zero value is any other.
type Platform struct {
	// InstanceType is EC2's.
	InstanceType string
	// Presets are for NCCL, which reads each of them once, and only after a plugin's init.
	Presets []Preset
	// LatencyMicros steers NCCL's choice of algorithm. It is never measured, since
	// each rank chooses alone, and ranks that choose differently hang.
	LatencyMicros int
	// WritesWholeLines says that the NIC's own RDMA writes are fit for LL128, although it does not say so.
	WritesWholeLines bool
	// NICSpeedMbps, unless zero, is the speed that older drivers understate.
	NICSpeedMbps int
}

// The variables by which NCCL cuts up what it sends.
const (
	envBufferSize = "NCCL_BUFFSIZE"
	envChunkSize  = "NCCL_P2P_NET_CHUNKSIZE"
)

// Tuning describes what must be equal on all ranks, and may be unequal for weft's presets.
// It is empty where those leave it alone.
func (p Platform) Tuning(env config.Lookup) string {
	if p.LatencyMicros == 0 {
		return ""
	}
	return fmt.Sprintf("%s=%d, %s=%d and a latency of %d us", envBufferSize, config.NumberAsNCCL(env, envBufferSize, 4<<20),
		envChunkSize, config.NumberAsNCCL(env, envChunkSize, 128<<10), p.LatencyMicros)
}

// Slingshot is a host on HPE's fabric. HPE also advises NCCL_SOCKET_IFNAME and
// HSA_FORCE_FINE_GRAIN_PCIE, which are read before a plugin starts.
func Slingshot() Platform {
	return Platform{Presets: []Preset{
		{"NCCL_NET_GDR_LEVEL", "PHB", "on Slingshot a NIC meets its GPU at the CPU, where NCCL would not use GPUDirect"},
		{"NCCL_CROSS_NIC", "1", "on Slingshot every NIC reaches every other, and HPE finds large jobs faster with this"},
	}}
}
