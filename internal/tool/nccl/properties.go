package nccl

// #include "abi.h"
import "C"

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strings"
)

// PointerType is a kind of memory, or in Properties a set of them.
type PointerType int

// NCCL's pointer types.
const (
	PointerHost   PointerType = 1
	PointerCUDA   PointerType = 2
	PointerDmaBuf PointerType = 4
)

// Properties describes a device. Fields that the ABI in use lacks are zero.
type Properties struct {
	Name                string
	PCIPath             string
	GUID                uint64
	PtrSupport          PointerType
	RegIsGlobal         int // from v8
	ForceFlush          int // from v9
	Speed               int
	Port                int
	Latency             float32
	MaxComms            int
	MaxRecvs            int
	NetDeviceType       int   // from v7
	NetDeviceVersion    int   // from v7
	Members             []int // vProps, from v9
	MaxP2PBytes         uint64
	MaxCollBytes        uint64
	MaxMultiRequestSize int // from v11
	RailID              int // from v12
	PlaneID             int // from v12
}

// propertiesRoom is twice the largest layout, so that a plugin that fills the wrong one is caught.
const propertiesRoom = 256

// Properties calls getProperties on garbage, and fails if any field still holds it.
func (n *Net) Properties(device int) (Properties, error) {
	raw := bytes.Repeat([]byte{Poison}, propertiesRoom)
	if err := check("getProperties", C.host_properties(n.table, C.int(device), (*C.uchar)(&raw[0]))); err != nil {
		return Properties{}, err
	}
	fields := structReader{raw: raw}
	properties := fields.properties(n.ABI())
	if len(fields.unwritten) > 0 {
		return properties, breach("getProperties left unwritten: " + strings.Join(fields.unwritten, ", "))
	}
	if size := roundUp(fields.offset, 8); !poisoned(raw[size:]) {
		return properties, breach(fmt.Sprintf("getProperties wrote past the %d bytes of its struct", size))
	}
	return properties, nil
}

// structReader walks a C struct of naturally aligned fields.
type structReader struct {
	raw       []byte
	offset    int
	unwritten []string
}

func (r *structReader) properties(abi ABI) Properties {
	var p Properties
	p.Name = r.text("name")
	p.PCIPath = r.text("pciPath")
	p.GUID = r.field("guid", 8)
	p.PtrSupport = PointerType(r.integer("ptrSupport"))
	if abi >= 8 {
		p.RegIsGlobal = r.integer("regIsGlobal")
	}
	if abi >= 9 {
		p.ForceFlush = r.integer("forceFlush")
	}
	p.Speed = r.integer("speed")
	p.Port = r.integer("port")
	p.Latency = math.Float32frombits(uint32(r.field("latency", 4)))
	p.MaxComms = r.integer("maxComms")
	p.MaxRecvs = r.integer("maxRecvs")
	if abi >= 7 {
		p.NetDeviceType = r.integer("netDeviceType")
		p.NetDeviceVersion = r.integer("netDeviceVersion")
	}
	if abi >= 9 {
		p.Members = r.members(abi)
		p.MaxP2PBytes = r.field("maxP2pBytes", 8)
		p.MaxCollBytes = r.field("maxCollBytes", 8)
	}
	if abi >= 11 {
		p.MaxMultiRequestSize = r.integer("maxMultiRequestSize")
	}
	if abi >= 12 {
		p.RailID = int(int16(r.field("railId", 2)))
		p.PlaneID = int(int16(r.field("planeId", 2)))
	}
	return p
}

func (r *structReader) members(abi ABI) []int {
	room := 4
	if abi >= 12 {
		room = 8
	}
	var members []int
	count := r.integer("vProps.ndevs")
	end := r.offset + 4*room
	for range min(count, room) {
		members = append(members, r.integer("vProps.devs"))
	}
	r.offset = end
	return members
}

func (r *structReader) field(name string, size int) uint64 {
	start := roundUp(r.offset, size)
	r.offset = start + size
	if poisoned(r.raw[start:r.offset]) {
		r.unwritten = append(r.unwritten, name)
		return 0
	}
	var word [8]byte
	copy(word[:], r.raw[start:r.offset])
	return binary.LittleEndian.Uint64(word[:])
}

func (r *structReader) integer(name string) int { return int(int32(r.field(name, 4))) }

func (r *structReader) text(name string) string {
	return C.GoString(C.host_string(C.uintptr_t(r.field(name, 8))))
}

func poisoned(data []byte) bool { return bytes.Count(data, []byte{Poison}) == len(data) }

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
