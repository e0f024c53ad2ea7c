package main

// #include "record.h"
import "C"

import (
	"fmt"
	"strings"
	"time"

	"weft/internal/config"
	"weft/internal/monitor"
)

//export weftStartProfiler
func weftStartProfiler(communicator *C.struct_weft_communicator) (result C.weft_result) {
	defer recoverPanic(&result)
	timing := weft.StartProfiler(lastCall)
	communicator.timed, communicator.kernel_events = timing == config.TimeSample, timing == config.TimeAll
	return C.WEFT_SUCCESS
}

//export weftOpenCommunicator
func weftOpenCommunicator(record *C.struct_weft_record) (result C.weft_result) {
	defer recoverPanic(&result)
	weft.OpenCommunicator(callRecord{record})
	return C.WEFT_SUCCESS
}

//export weftCloseCommunicator
func weftCloseCommunicator(record *C.struct_weft_record) (result C.weft_result) {
	defer recoverPanic(&result)
	weft.CloseCommunicator(callRecord{record})
	return C.WEFT_SUCCESS
}

func lastCall() (count uint64, age time.Duration) {
	last := C.weft_last_call()
	return uint64(last.count), time.Duration(C.weft_now() - last.time)
}

// callRecord is a plugin.Record.
type callRecord struct{ record *C.struct_weft_record }

func (r callRecord) Read() monitor.Communicator {
	var history C.struct_weft_history
	var peers []C.struct_weft_peer
	C.weft_record_read(r.record, &history, nil, 0)
	if size := history.communicator.size; history.has_exchanges {
		peers = make([]C.struct_weft_peer, size)
		C.weft_record_read(r.record, &history, &peers[0], size)
	}
	now, about := C.weft_now(), &history.communicator
	c := monitor.Communicator{
		ID: fmt.Sprintf("%x", uint64(about.id)), Name: C.GoString(&about.name[0]),
		Size: int(about.size), Rank: int(about.rank), Hosts: int(about.hosts),
		Called: uint64(history.called), Digest: uint32(history.digest), Finished: uint64(history.finished),
		HidesEntry: bool(history.hides_entry), Incomplete: bool(history.incomplete),
		Sampled: uint64(history.sampled), SampledSeconds: seconds(history.sampled_time),
	}
	if history.open_transfers > 0 {
		c.Busy = age(history.last_transfer, now)
	} else {
		c.Idle = history.last_transfer > 0
	}
	if history.has_entered {
		entered := callOf(&history.entered, now)
		c.Entered = &entered
	}
	for n := history.called - min(history.called, C.WEFT_KEPT_CALLS) + 1; n <= history.called; n++ {
		c.Calls = append(c.Calls, callOf(&history.calls[n%C.WEFT_KEPT_CALLS], now))
	}
	for n := history.sampled - min(history.sampled, C.WEFT_KEPT_SAMPLES); n < history.sampled; n++ {
		sample := history.samples[n%C.WEFT_KEPT_SAMPLES]
		c.Samples = append(c.Samples, monitor.Sample{
			Number: uint64(sample.number), Seconds: seconds(sample.duration), Age: age(sample.time, now), Rooted: bool(sample.rooted),
		})
	}
	for rank := range peers {
		if peer := &peers[rank]; peer.send.number+peer.receive.number > 0 {
			c.Exchanges = append(c.Exchanges, monitor.Exchange{First: rank, Last: rank, Send: callOf(&peer.send, now), Receive: callOf(&peer.receive, now)})
		}
	}
	return c
}

var progresses = [...]monitor.Progress{C.WEFT_QUEUED: monitor.Queued, C.WEFT_BEGUN: monitor.Begun, C.WEFT_ENDED: monitor.Ended}

func callOf(call *C.struct_weft_call, now C.uint64_t) monitor.Call {
	if call.time == 0 {
		return monitor.Call{}
	}
	signature := &call.signature
	return monitor.Call{
		Number: uint64(call.number), Op: C.GoString(&signature.op[0]), Count: uint64(signature.count), Type: typeName(C.GoString(&signature._type[0])),
		Peer: int(signature.peer), Age: age(call.time, now), Order: uint64(call.order), GPU: progresses[call.progress],
	}
}

func typeName(nccl string) string {
	if nccl == "Unknown" { // NCCL has no name for this one alone
		return "uint8"
	}
	return strings.ToLower(strings.TrimPrefix(nccl, "nccl"))
}

func seconds(nanoseconds C.uint64_t) float64 { return time.Duration(nanoseconds).Seconds() }

// age has no more digits than the clock.
func age(then, now C.uint64_t) float64 { return float64(time.Duration(now-then).Milliseconds()) / 1000 }
