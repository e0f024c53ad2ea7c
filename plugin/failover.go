package plugin

import (
	"weft/internal/config"
	"weft/internal/protocol"
	"weft/plugin/rails"
)

// describeFailover is for the start-up line.
func describeFailover(settings config.Settings, plan devicePlan, protocols protocol.Terms) string {
	text, purpose := "failover off", "for peers without RDMA"
	if settings.Failover {
		text, purpose = "failover on "+rails.DescribeStandbys(plan.nics, plan.devices, protocols), "as a last resort"
	}
	if len(plan.lastResort) == 0 {
		return text
	}
	return text + ", TCP " + purpose + " on " + rails.Brief(plan.lastResort)
}
