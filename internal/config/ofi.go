package config

import "errors"

// OFIEndpoint is a kind of libfabric endpoint.
type OFIEndpoint string

// The values of NCCL_WEFT_OFI_ENDPOINT. EndpointAuto is the zero value.
const (
	EndpointAuto      OFIEndpoint = ""
	EndpointConnected OFIEndpoint = "msg"
	EndpointShared    OFIEndpoint = "rdm"
)

func storeOFIEndpoint(s *Settings, raw string) (stored, error) {
	switch keyword(raw) {
	case "auto":
	case "msg":
		s.OFIEndpoint = EndpointConnected
	case "rdm":
		s.OFIEndpoint = EndpointShared
	default:
		return stored{}, errors.New("no such kind of endpoint")
	}
	return stored{spelling: string(s.OFIEndpoint)}, nil
}

// OFITransfer is a way to carry a piece of a large message.
type OFITransfer string

// The values of NCCL_WEFT_OFI_TRANSFER. TransferAuto is the zero value.
const (
	TransferAuto   OFITransfer = ""
	TransferWrite  OFITransfer = "write"
	TransferTagged OFITransfer = "tagged"
)

func storeOFITransfer(s *Settings, raw string) (stored, error) {
	switch keyword(raw) {
	case "auto":
	case "write":
		s.OFITransfer = TransferWrite
	case "tagged":
		s.OFITransfer = TransferTagged
	default:
		return stored{}, errors.New("no such way to transfer")
	}
	return stored{spelling: string(s.OFITransfer)}, nil
}
