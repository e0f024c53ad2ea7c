package netif

import (
	"math"
	"unsafe"

	"golang.org/x/sys/unix"
)

// linkSpeed returns a NIC's speed in Mb/s, or zero if it has none.
func linkSpeed(name string) int {
	var settings struct { // struct ethtool_cmd
		command   uint32
		_         [8]byte
		speedLow  uint16
		_         [14]byte
		speedHigh uint16
		_         [14]byte
	}
	settings.command = unix.ETHTOOL_GSET
	request := struct { // struct ifreq
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: unsafe.Pointer(&settings)}
	copy(request.name[:unix.IFNAMSIZ-1], name)

	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	speed := int32(settings.speedHigh)<<16 | int32(settings.speedLow)
	if errno != 0 || speed < 0 || speed == math.MaxUint16 { // drivers have two ways to say "unknown"
		return 0
	}
	return int(speed)
}

// Driver is what the kernel says of a NIC's driver. What it does not say is empty.
type Driver struct{ Name, Version, Firmware, BusID string }

// DriverOf asks the kernel about a NIC.
func DriverOf(name string) Driver {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Driver{}
	}
	defer unix.Close(fd)
	info, err := unix.IoctlGetEthtoolDrvinfo(fd, name)
	if err != nil {
		return Driver{}
	}
	text := unix.ByteSliceToString
	return Driver{text(info.Driver[:]), text(info.Version[:]), text(info.Fw_version[:]), text(info.Bus_info[:])}
}
