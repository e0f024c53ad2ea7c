package config

import (
	"math"
	"slices"
)

// NCCL's verbs variables, which weft reads in its place.
const (
	EnvIBDisable              = "NCCL_IB_DISABLE"
	EnvIBHCA                  = "NCCL_IB_HCA"
	EnvIBMergeVFs             = "NCCL_IB_MERGE_VFS"
	EnvIBMergeNICs            = "NCCL_IB_MERGE_NICS"
	EnvIBGIDIndex             = "NCCL_IB_GID_INDEX"
	EnvIBAddrFamily           = "NCCL_IB_ADDR_FAMILY"
	EnvIBAddrRange            = "NCCL_IB_ADDR_RANGE"
	EnvIBRoCEVersion          = "NCCL_IB_ROCE_VERSION_NUM"
	EnvIBRoutableFLIDGIDIndex = "NCCL_IB_ROUTABLE_FLID_GID_INDEX"
	EnvIBPKey                 = "NCCL_IB_PKEY"
	EnvIBSL                   = "NCCL_IB_SL"
	EnvIBTC                   = "NCCL_IB_TC"
	EnvIBFifoTC               = "NCCL_IB_FIFO_TC"
	EnvIBQPsPerConnection     = "NCCL_IB_QPS_PER_CONNECTION"
	EnvIBSplitDataOnQPs       = "NCCL_IB_SPLIT_DATA_ON_QPS" //nolint:revive // the plural of QP
	EnvIBAdaptiveRouting      = "NCCL_IB_ADAPTIVE_ROUTING"
	EnvIBARThreshold          = "NCCL_IB_AR_THRESHOLD"
	EnvIBRelaxedOrdering      = "NCCL_IB_PCI_RELAXED_ORDERING"
	EnvIBECE                  = "NCCL_IB_ECE_ENABLE"
	EnvIBDataDirect           = "NCCL_IB_DATA_DIRECT"
	EnvFlushDisable           = "NCCL_GDR_FLUSH_DISABLE"
	EnvIBTimeout              = "NCCL_IB_TIMEOUT"
	EnvIBRetryCount           = "NCCL_IB_RETRY_CNT"
	EnvIBReturnAsyncEvents    = "NCCL_IB_RETURN_ASYNC_EVENTS"
	EnvIBModifyRetryCount     = "NCCL_IB_MQP_RETRY_CNT"
	EnvIBModifyRetrySleep     = "NCCL_IB_MQP_RETRY_SLEEP_MSEC"
)

// Anything larger is the default partition's key or a full member's, not an index.
const maxPKeyIndex = 0x7ffe

func declaredIB() []Setting {
	settings := slices.Concat(deviceSettings(), addressSettings(), transferSettings(), failureSettings())
	for i := range settings {
		settings[i].VerbsOnly = true
	}
	return settings
}

func deviceSettings() []Setting {
	return []Setting{
		{
			Name: EnvIBDisable, Type: "switch", Default: "0", Accepts: "0 or 1",
			Help:  "With 1, weft does not use verbs.",
			store: nonZero(func(ib *IB) *bool { return &ib.Disable }),
		},
		{
			Name: EnvIBHCA, Type: "name list", Default: "all",
			Accepts: "device name prefixes, each with an optional :port, such as mlx5_0,mlx5_2:1; a leading ^ excludes them, a leading = makes them exact",
			Help:    "The RDMA devices and ports that weft may use.",
			store:   storeHCA,
		},
		{
			Name: EnvIBMergeVFs, Type: "switch", Default: "1", Accepts: "0 or 1",
			Help:  "With 1, weft reports a virtual function to NCCL at the PCI address of its physical card, if that card is visible.",
			store: nonZero(func(ib *IB) *bool { return &ib.MergeVFs }),
		},
		{
			Name: EnvIBMergeNICs, Type: "switch", Default: "1", Accepts: "0 or 1",
			Help:  "With 0, weft does not group ports by itself. Each port is then its own device, unless NCCL_WEFT_RAILS groups it.",
			store: nonZero(func(ib *IB) *bool { return &ib.MergeNICs }),
		},
	}
}

func addressSettings() []Setting {
	return []Setting{
		{
			Name: EnvIBGIDIndex, Type: "number", Default: "auto",
			Accepts: "an index in the range 0-255, or -1 for automatic",
			Help: "The entry of the GID table that every RoCE port uses as its address. " +
				"Leave it unset if you can: weft then finds the right entry for each port.",
			store: number(func(ib *IB) *int { return &ib.GIDIndex }, Unset, math.MaxUint8),
		},
		{
			Name: EnvIBAddrFamily, Type: "choice", Default: "AF_INET", Accepts: "AF_INET or AF_INET6",
			Help:  "The IP version that weft prefers when it chooses a RoCE GID.",
			store: storeAddrFamily,
		},
		{
			Name: EnvIBAddrRange, Type: "address range", Default: "unset", Accepts: "address/bits such as 10.1.0.0/16",
			Help:  "Limits the choice of a RoCE GID to the addresses in this subnet.",
			store: storeAddrRange,
		},
		{
			Name: EnvIBRoCEVersion, Type: "number", Default: "2", Accepts: "1 or 2",
			Help:  "The RoCE version that weft prefers when it chooses a GID.",
			store: storeRoCEVersion,
		},
		{
			Name: EnvIBRoutableFLIDGIDIndex, Type: "number", Default: "1", Accepts: "an index in the range 0-255",
			Help: "For routed InfiniBand. weft uses the GID at this index if it holds a FLID, the address by which routers reach the port. " +
				"Otherwise weft uses GID 0.",
			store: number(func(ib *IB) *int { return &ib.RoutableFLIDGIDIndex }, 0, math.MaxUint8),
		},
		{
			Name: EnvIBPKey, Type: "number", Default: "0",
			Accepts: "an index into the port's partition table, not the key itself",
			Help:    "The InfiniBand partition that connections use.",
			store:   number(func(ib *IB) *int { return &ib.PKeyIndex }, 0, maxPKeyIndex),
		},
		{
			Name: EnvIBSL, Type: "number", Default: "unset", Accepts: "a number in the range 0-15",
			Help: "The service level of connections. " +
				"If it is unset, weft uses the traffic class of the NCCL communicator, or 0 if there is none.",
			store: number(func(ib *IB) *int { return &ib.SL }, Unset, 15),
		},
		{
			Name: EnvIBTC, Type: "number", Default: "unset", Accepts: "a number in the range 0-255",
			Help: "The traffic class of RoCE packets, which is DSCP x 4 + the ECN bits. " +
				"If it is unset, weft uses the traffic class of the NCCL communicator, or 0 if there is none.",
			store:   number(func(ib *IB) *int { return &ib.TC }, Unset, math.MaxUint8),
			meaning: func(ib IB) string { return classMeaning(ib.TC) },
		},
		{
			Name: EnvIBFifoTC, Type: "number", Default: "unset", Accepts: "a number in the range 0-255",
			Help:    "The traffic class of the control messages that a receiver sends. If it is unset, they have the same class as the data.",
			store:   number(func(ib *IB) *int { return &ib.FifoTC }, Unset, math.MaxUint8),
			meaning: func(ib IB) string { return classMeaning(ib.FifoTC) },
		},
	}
}

func transferSettings() []Setting {
	return []Setting{
		{
			Name: EnvIBQPsPerConnection, Type: "number", Default: "1", Accepts: "a number in the range 1-128",
			Help:  "The number of queue pairs for each connection. With several, a connection can take several routes through the fabric.",
			store: number(func(ib *IB) *int { return &ib.QPsPerConnection }, 1, 128),
		},
		{
			Name: EnvIBSplitDataOnQPs, Type: "switch", Default: "0", Accepts: "0 or 1",
			Help:  "With 1, each message is split over all queue pairs of its connection. With 0, the queue pairs take turns.",
			store: nonZero(func(ib *IB) *bool { return &ib.SplitDataOnQPs }),
		},
		{
			Name: EnvIBAdaptiveRouting, Type: "switch", Default: "auto", Accepts: "0 or 1",
			Help: "With 1, large messages are sent so that the fabric may reorder their packets. " +
				"If it is unset, it is on for InfiniBand and off for RoCE.",
			store: storeAdaptiveRouting,
		},
		{
			Name: EnvIBARThreshold, Type: "number", Default: "8192", Accepts: "a number of bytes",
			Help:  "Adaptive routing applies only to messages larger than this.",
			store: storeARThreshold,
		},
		{
			Name: EnvIBRelaxedOrdering, Type: "switch", Default: "2", Accepts: "0, 1 or 2",
			Help:  "With 1 or 2, weft registers memory with relaxed PCI ordering where that is available. With 0, it never does.",
			store: nonZero(func(ib *IB) *bool { return &ib.RelaxedOrdering }),
		},
		{
			Name: EnvIBECE, Type: "switch", Default: "1", Accepts: "0 or 1",
			Help:  "With 1, two NICs that both support enhanced connection establishment (ECE) negotiate it.",
			store: nonZero(func(ib *IB) *bool { return &ib.ECE }),
		},
		{
			Name: EnvIBDataDirect, Type: "switch", Default: "1", Accepts: "0, 1 or 2",
			Help:  "weft never uses a NIC's Data Direct link. With 1 or 2, it warns of a NIC that has one.",
			store: nonZero(func(ib *IB) *bool { return &ib.DataDirect }),
		},
		{
			Name: EnvFlushDisable, Type: "switch", Default: "0", Accepts: "0 or 1",
			Help: "With 1, weft does not flush after a NIC has written to GPU memory. " +
				"That is safe only if the platform itself keeps those writes in order.",
			store: nonZero(func(ib *IB) *bool { return &ib.FlushDisable }),
		},
	}
}

func failureSettings() []Setting {
	return []Setting{
		{
			Name: EnvIBTimeout, Type: "number", Default: "20",
			Accepts: "an exponent in the range 1-31, or 0 for no timeout",
			Help:    "How long the NIC waits for an acknowledgement before it sends again. A value of n means 4.096 us x 2^n, so 20 is 4.3 s.",
			store:   storeTimeout,
			meaning: timeoutMeaning,
		},
		{
			Name: EnvIBRetryCount, Type: "number", Default: "7",
			Accepts: "a number in the range 0-7; more counts as 7",
			Help:    "How many times the NIC sends again before it reports a failure.",
			store:   storeRetryCount,
		},
		{
			Name: EnvIBReturnAsyncEvents, Type: "switch", Default: "1", Accepts: "0 or 1",
			Help:  "With 1, weft treats a fatal asynchronous event from a NIC as an error.",
			store: nonZero(func(ib *IB) *bool { return &ib.ReturnAsyncEvents }),
		},
		{
			Name: EnvIBModifyRetryCount, Type: "number", Default: "unset", Accepts: "a number from 0",
			Help: "How many times weft tries again when changing the state of a queue pair times out. " +
				"If it is unset, weft tries 34 times, but a new connection turns to other NICs after 3.",
			store: number(func(ib *IB) *int { return &ib.ModifyRetryCount }, Unset, anyInteger),
		},
		{
			Name: EnvIBModifyRetrySleep, Type: "number", Default: "100", Accepts: "a number of milliseconds",
			Help:  "How long weft waits between the tries that NCCL_IB_MQP_RETRY_CNT allows.",
			store: storeModifyRetrySleep,
		},
	}
}
