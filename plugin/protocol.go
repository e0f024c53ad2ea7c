package plugin

import (
	"slices"
	"strings"

	"weft/endpoint"
	"weft/internal/cenv"
	"weft/internal/config"
)

// avoidUnsafeProtocols keeps NCCL off the protocols whose flags a transport may
// show before their data. No property can say so. The result is a remark for
// the start-up line.
func (p *Plugin) avoidUnsafeProtocols(settings config.Settings, devices []*endpoint.Device) string {
	unsafe := unsafeProtocols(devices)
	if len(unsafe) == 0 || settings.Net != "" && !strings.EqualFold(settings.Net, Name) {
		return ""
	}
	safe, transport := "^"+strings.Join(unsafe, ","), transportName(devices[0])
	if settings.Proto == "" {
		if err := cenv.Set(config.EnvProto, safe); err != nil {
			p.log.Warnf("cannot keep NCCL off %s, which may corrupt data over %s: %v. Set NCCL_PROTO=%s", strings.Join(unsafe, " and "), transport, err, safe)
			return ""
		}
		return ", set NCCL_PROTO=" + safe
	}
	if unsafe = slices.DeleteFunc(unsafe, func(name string) bool { return !allows(settings.Proto, name) }); len(unsafe) > 0 {
		names := strings.Join(unsafe, " and ")
		p.log.Warnf("NCCL_PROTO=%q allows %s, which may corrupt data over %s. Unset it, or leave %s out", settings.Proto, names, transport, names)
	}
	return ""
}

func unsafeProtocols(devices []*endpoint.Device) []string {
	worst := endpoint.TearsNothing
	for _, device := range devices {
		for _, rail := range device.Rails() {
			if worst = max(worst, rail.Tears); rail.Software {
				worst = max(worst, endpoint.TearsLines)
			}
		}
	}
	return [...][]string{endpoint.TearsLines: {"LL128"}, endpoint.TearsWords: {"LL", "LL128"}}[worst]
}

// transportName picks the provider out of a name such as ofi/efa/rdm/write.
func transportName(device *endpoint.Device) string {
	_, rest, _ := strings.Cut(device.Rails()[0].Transport, "/")
	name, _, _ := strings.Cut(rest, "/")
	return name
}

// allows reads NCCL_PROTO: lists split by ";", each with an optional
// "collective:" and "^" before it. Only the first can cover all collectives.
func allows(proto, protocol string) bool {
	for i, clause := range strings.Split(strings.ToUpper(proto), ";") {
		_, list, scoped := strings.Cut(clause, ":")
		if !scoped {
			list = clause
		}
		list, excludes := strings.CutPrefix(strings.TrimSpace(list), "^")
		named := slices.Contains(strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' }), protocol)
		if named != excludes || scoped && i == 0 {
			return true
		}
	}
	return false
}
