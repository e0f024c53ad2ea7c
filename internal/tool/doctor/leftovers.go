package doctor

import (
	"regexp"

	"weft/internal/config"
	"weft/internal/tool/finding"
)

// othersSetting matches what only NCCL's Socket and IB transports, or aws-ofi-nccl, read.
var othersSetting = regexp.MustCompile(`^(OFI_NCCL_.*|NCCL_NSOCKS_PERTHREAD|NCCL_SOCKET_(NTHREADS|INLINE|MIN_TASKSIZE)|` +
	`NCCL_IB_(RESILIENCY_.*|USE_INLINE|DEVICE_PCI_ORDER|OOO_RQ|SUBNET_AWARE_ROUTING|SUBNET_PREFIX_LEN|` +
	`PREPOST_RECEIVE_WORK_REQUESTS|RECEIVER_SIDE_MATCHING_SCHEME|MQP_RETRY_ALL|WARN_RAIL_LOCAL))$`)

// libfabricSetting matches what tunes TCP only on the ofi back end.
var libfabricSetting = regexp.MustCompile(`^(FI_TCP_|FI_NET_)`)

// checkLeftovers finds the tuning that a job script has kept from another transport.
func (c *checker) checkLeftovers() {
	for _, name := range c.facts.Env.Names() {
		if c.use != onlyProfiler && (othersSetting.MatchString(name) || c.runsOnSockets() && libfabricSetting.MatchString(name)) {
			c.Findings.Add(finding.Finding{
				Severity: finding.Note, ID: "leftover", Title: "settings for another transport have no effect on weft",
				Evidence: []string{config.Show(name, c.facts.Env[name].Value)},
				Cure:     "See docs/migrating.md for what takes their place",
			})
		}
	}
}
