package nccl

import "C"

import (
	"errors"
	"fmt"
)

// Result is a plugin's failure code. Errors wrap it: use errors.Is(err, host.RemoteError).
type Result int //nolint:errname // named as in NCCL

// NCCL's result codes, success aside.
//
//nolint:errname // named as in NCCL
const (
	UnhandledCudaError Result = iota + 1
	SystemError
	InternalError
	InvalidArgument
	InvalidUsage
	RemoteError
	InProgress
	Timeout
)

var resultNames = map[Result]string{
	UnhandledCudaError: "ncclUnhandledCudaError",
	SystemError:        "ncclSystemError",
	InternalError:      "ncclInternalError",
	InvalidArgument:    "ncclInvalidArgument",
	InvalidUsage:       "ncclInvalidUsage",
	RemoteError:        "ncclRemoteError",
	InProgress:         "ncclInProgress",
	Timeout:            "ncclTimeout",
}

func (r Result) Error() string {
	if name, known := resultNames[r]; known {
		return name
	}
	return fmt.Sprintf("result %d", int(r))
}

// ErrBreach marks behaviour that NCCL would not survive, such as an output left unwritten.
var ErrBreach = errors.New("breach of the plugin ABI")

// ErrNoDmaBuf is returned by RegMrDmaBuf where the table has no such slot.
var ErrNoDmaBuf = errors.New("the plugin has no regMrDmaBuf")

func breach(what string) error { return fmt.Errorf("%w: %s", ErrBreach, what) }

func check(call string, code C.int) error {
	if code == 0 {
		return nil
	}
	if Result(code) == InProgress {
		return breach(call + " returned ncclInProgress, which NCCL takes for success")
	}
	return fmt.Errorf("%s: %w", call, Result(code))
}
