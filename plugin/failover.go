package plugin

import (
	"weft/internal/config"
	"weft/internal/protocol"
	"weft/plugin/rails"
)

// describeFailover is for the start-up line.
func describeFailover(settings config.Settings, plan devicePlan, protocols protocol.Terms) string {
	if !settings.Failover {
		return "failover off"
	}
	return "failover on " + rails.DescribeStandbys(plan.nics, plan.devices, protocols)
}
