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
	EnvIBUseInline            = "NCCL_IB_USE_INLINE"
	EnvIBECE                  = "NCCL_IB_ECE_ENABLE"
	EnvFlushDisable           = "NCCL_GDR_FLUSH_DISABLE"
	EnvIBTimeout              = "NCCL_IB_TIMEOUT"
	EnvIBRetryCount           = "NCCL_IB_RETRY_CNT"
	EnvIBReturnAsyncEvents    = "NCCL_IB_RETURN_ASYNC_EVENTS"
	EnvIBModifyRetryCount     = "NCCL_IB_MQP_RETRY_CNT"
	EnvIBModifyRetrySleep     = "NCCL_IB_MQP_RETRY_SLEEP_MSEC"
	EnvIBPortFailover         = "NCCL_IB_RESILIENCY_PORT_FAILOVER"
	EnvIBPortRecovery         = "NCCL_IB_RESILIENCY_PORT_RECOVERY"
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
			Help:    "The RDMA devices and ports to use.",
			store:   storeHCA,
		},
		{
			Name: EnvIBMergeVFs, Type: "switch", Default: "1", Accepts: "0 or 1",
			Help:  "Report a virtual function at the PCI address of its card, where the card is visible.",
			store: nonZero(func(ib *IB) *bool { return &ib.MergeVFs }),
		},
		{
			Name: EnvIBMergeNICs, Type: "switch", Default: "1", Accepts: "0 or 1",
			Help:  "With 0, each port is a device of its own unless NCCL_WEFT_RAILS groups it.",
			store: nonZero(func(ib *IB) *bool { return &ib.MergeNICs }),
		},
	}
}

func addressSettings() []Setting {
	return []Setting{
		{
			Name: EnvIBGIDIndex, Type: "number", Default: "auto",
			Accepts: "an index in the range 0-255, or -1 for automatic",
			Help:    "The GID of every RoCE port. Best left unset: weft chooses by content, for each port.",
			store:   number(func(ib *IB) *int { return &ib.GIDIndex }, Unset, math.MaxUint8),
		},
		{
			Name: EnvIBAddrFamily, Type: "choice", Default: "AF_INET", Accepts: "AF_INET or AF_INET6",
			Help:  "The IP version preferred for a RoCE GID.",
			store: storeAddrFamily,
		},
		{
			Name: EnvIBAddrRange, Type: "address range", Default: "unset", Accepts: "address/bits such as 10.1.0.0/16",
			Help:  "The subnet in which a RoCE GID must lie.",
			store: storeAddrRange,
		},
		{
			Name: EnvIBRoCEVersion, Type: "number", Default: "2", Accepts: "1 or 2",
			Help:  "The RoCE version preferred for a GID.",
			store: storeRoCEVersion,
		},
		{
			Name: EnvIBRoutableFLIDGIDIndex, Type: "number", Default: "1", Accepts: "an index in the range 0-255",
			Help:  "On InfiniBand, the GID to use if it carries a routable FLID. Otherwise GID 0 is used.",
			store: number(func(ib *IB) *int { return &ib.RoutableFLIDGIDIndex }, 0, math.MaxUint8),
		},
		{
			Name: EnvIBPKey, Type: "number", Default: "0",
			Accepts: "an index into the port's partition table, not the key itself",
			Help:    "The InfiniBand partition.",
			store:   number(func(ib *IB) *int { return &ib.PKeyIndex }, 0, maxPKeyIndex),
		},
		{
			Name: EnvIBSL, Type: "number", Default: "unset", Accepts: "a number in the range 0-15",
			Help:  "The service level. Unset, it is the communicator's traffic class, or else 0.",
			store: number(func(ib *IB) *int { return &ib.SL }, Unset, 15),
		},
		{
			Name: EnvIBTC, Type: "number", Default: "unset", Accepts: "a number in the range 0-255",
			Help:    "The RoCE traffic class: DSCP x 4 + ECN bits. Unset, it is the communicator's, or else 0.",
			store:   number(func(ib *IB) *int { return &ib.TC }, Unset, math.MaxUint8),
			meaning: func(ib IB) string { return classMeaning(ib.TC) },
		},
		{
			Name: EnvIBFifoTC, Type: "number", Default: "unset", Accepts: "a number in the range 0-255",
			Help:    "The traffic class of the receiver's control messages. Unset, it is that of the data.",
			store:   number(func(ib *IB) *int { return &ib.FifoTC }, Unset, math.MaxUint8),
			meaning: func(ib IB) string { return classMeaning(ib.FifoTC) },
		},
	}
}

func transferSettings() []Setting {
	return []Setting{
		{
			Name: EnvIBQPsPerConnection, Type: "number", Default: "1", Accepts: "a number in the range 1-128",
			Help:  "Queue pairs for each connection. Several spread it over the routes of a fabric.",
			store: number(func(ib *IB) *int { return &ib.QPsPerConnection }, 1, 128),
		},
		{
			Name: EnvIBSplitDataOnQPs, Type: "switch", Default: "0", Accepts: "0 or 1",
			Help:  "With 1, each message is split over all queue pairs. With 0 they take turns.",
			store: nonZero(func(ib *IB) *bool { return &ib.SplitDataOnQPs }),
		},
		{
			Name: EnvIBAdaptiveRouting, Type: "switch", Default: "auto", Accepts: "0 or 1",
			Help:  "Send large payloads so that the fabric may reorder them. Unset, it is on for InfiniBand and off for RoCE.",
			store: storeAdaptiveRouting,
		},
		{
			Name: EnvIBARThreshold, Type: "number", Default: "8192", Accepts: "a number of bytes",
			Help:  "The size above which adaptive routing applies.",
			store: storeARThreshold,
		},
		{
			Name: EnvIBRelaxedOrdering, Type: "switch", Default: "2", Accepts: "0, 1 or 2",
			Help:  "Unless 0, memory is registered with relaxed PCI ordering where that is available.",
			store: nonZero(func(ib *IB) *bool { return &ib.RelaxedOrdering }),
		},
		{
			Name: EnvIBUseInline, Type: "switch", Default: "0", Accepts: "0 or 1",
			Help:  "No effect: weft posts control messages inline wherever the NIC allows.",
			store: harmless(nonZero(func(ib *IB) *bool { return &ib.UseInline })),
		},
		{
			Name: EnvIBECE, Type: "switch", Default: "1", Accepts: "0 or 1",
			Help:  "Negotiate enhanced connection establishment where both NICs have it.",
			store: nonZero(func(ib *IB) *bool { return &ib.ECE }),
		},
		{
			Name: EnvFlushDisable, Type: "switch", Default: "0", Accepts: "0 or 1",
			Help:  "With 1, data that verbs receives into GPU memory is not flushed. That is safe only where the platform orders those writes.",
			store: nonZero(func(ib *IB) *bool { return &ib.FlushDisable }),
		},
	}
}

func failureSettings() []Setting {
	return []Setting{
		{
			Name: EnvIBTimeout, Type: "number", Default: "20",
			Accepts: "an exponent in the range 1-31, or 0 for no timeout",
			Help:    "The NIC waits 4.096 us x 2^n for an acknowledgement before it tries again.",
			store:   storeTimeout,
			meaning: timeoutMeaning,
		},
		{
			Name: EnvIBRetryCount, Type: "number", Default: "7",
			Accepts: "a number in the range 0-7; more counts as 7",
			Help:    "How often the NIC tries again before it reports a failure.",
			store:   storeRetryCount,
		},
		{
			Name: EnvIBReturnAsyncEvents, Type: "switch", Default: "1", Accepts: "0 or 1",
			Help:  "Turn a NIC's fatal asynchronous events into errors.",
			store: nonZero(func(ib *IB) *bool { return &ib.ReturnAsyncEvents }),
		},
		{
			Name: EnvIBModifyRetryCount, Type: "number", Default: "34", Accepts: "a number from 0",
			Help:  "Retries of a queue pair state change that timed out.",
			store: number(func(ib *IB) *int { return &ib.ModifyRetryCount }, 0, anyInteger),
		},
		{
			Name: EnvIBModifyRetrySleep, Type: "number", Default: "100", Accepts: "a number of milliseconds",
			Help:  "The pause between those retries.",
			store: storeModifyRetrySleep,
		},
		{
			Name: EnvIBPortFailover, Type: "switch", Default: "0", Accepts: "0 or 1",
			Help:  "No effect: weft fails over by default, on every back end and to any allowed NIC. NCCL_WEFT_FAILOVER=0 turns that off.",
			store: harmless(nonZero(func(ib *IB) *bool { return &ib.PortFailover })),
		},
		{
			Name: EnvIBPortRecovery, Type: "switch", Default: "0", Accepts: "0 or 1",
			Help:  "No effect: while weft's failover is on, a repaired port returns to use by itself.",
			store: harmless(nonZero(func(ib *IB) *bool { return &ib.PortRecovery })),
		},
	}
}
