package softnic

import "golang.org/x/sys/unix"

// Profile is a model of NIC with its driver. A test may change a copy.
type Profile struct {
	Name         string
	DevicePrefix string // of names such as mlx5_0
	Driver       string
	Vendor, Part uint32
	Gbps         int
	InfiniBand   bool // or else RoCE
	RoCEv1       bool // each address has an entry of that version too
	Limits
}

// Limits are what a driver allows, and how it refuses.
type Limits struct {
	MaxInline, MaxRequests, MaxCompletions int
	// MaxSharedReceives is zero on a NIC without shared receive queues.
	MaxSharedReceives int
	// InlineErrno is set by ibv_create_qp beyond MaxInline. With zero, errno stays as it was.
	InlineErrno unix.Errno
	// SizeErrno is returned for a request with too many parts or inline bytes.
	SizeErrno unix.Errno
	// ResetErrno is returned by the calls that destroy, after a reset.
	ResetErrno unix.Errno
	// RoundsUp says that queues are longer than was asked, up to a power of two. Without it
	// they have only the length that the caller may count on.
	RoundsUp    bool
	ECE, DMABuf bool
	// StopDropsReceives says that to put a pair in the error state drops its receive completions that are not yet polled.
	StopDropsReceives bool
}

// The profiles follow rdma-core's providers and the kernel's drivers. Where firmware sets a limit, as for most queues
// and for the inline bytes of mlx5 and ionic, the figure is a likely one.
var (
	// MLX5 is NVIDIA's ConnectX-7 on InfiniBand.
	MLX5 = Profile{
		Name: "mlx5", DevicePrefix: "mlx5_", Driver: "mlx5_core", Vendor: 0x15b3, Part: 0x1021, Gbps: 400, InfiniBand: true,
		Limits: connectX,
	}
	// MLX5RoCE is the same card on Ethernet.
	MLX5RoCE = Profile{
		Name: "mlx5-roce", DevicePrefix: "mlx5_", Driver: "mlx5_core", Vendor: 0x15b3, Part: 0x1021, Gbps: 400, RoCEv1: true,
		Limits: connectX,
	}
	// BnxtRE is Broadcom's Thor 2, with work requests of a fixed size.
	BnxtRE = Profile{
		Name: "bnxt_re", DevicePrefix: "bnxt_re", Driver: "bnxt_en", Vendor: 0x14e4, Part: 0x1760, Gbps: 400, RoCEv1: true,
		Limits: Limits{
			MaxInline: 96, MaxRequests: 65534, MaxCompletions: 1<<20 - 1, MaxSharedReceives: 65535,
			SizeErrno: unix.ENOMEM, ResetErrno: unix.EIO, DMABuf: true,
		},
	}
	// IRDMA is Intel's E810. Only later cards have shared receive queues.
	IRDMA = Profile{
		Name: "irdma", DevicePrefix: "irdma", Driver: "ice", Vendor: 0x8086, Part: 0x1592, Gbps: 100,
		Limits: Limits{
			MaxInline: 101, MaxRequests: 4063, MaxCompletions: 1<<20 - 2,
			InlineErrno: unix.EINVAL, SizeErrno: unix.EINVAL, ResetErrno: unix.EIO, DMABuf: true,
		},
	}
	// Ionic is AMD's Pollara.
	Ionic = Profile{
		Name: "ionic", DevicePrefix: "ionic_", Driver: "ionic", Vendor: 0x1dd8, Part: 0x1002, Gbps: 400,
		Limits: Limits{
			MaxInline: 224, MaxRequests: 65535, MaxCompletions: 65535 - 100,
			InlineErrno: unix.EINVAL, SizeErrno: unix.EINVAL, ResetErrno: unix.EIO, DMABuf: true, StopDropsReceives: true,
		},
	}

	// Profiles lists them all.
	Profiles = []Profile{MLX5, MLX5RoCE, BnxtRE, IRDMA, Ionic}

	connectX = Limits{
		MaxInline: 828, MaxRequests: 32768, MaxCompletions: 1<<22 - 1, MaxSharedReceives: 32767,
		InlineErrno: unix.EINVAL, SizeErrno: unix.ENOMEM, ResetErrno: unix.EIO, RoundsUp: true, ECE: true, DMABuf: true,
	}
)
