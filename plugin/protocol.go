package plugin

import (
	"slices"
	"strings"

	"weft/endpoint"
	"weft/internal/cenv"
	"weft/internal/config"
)

// avoidLL128 keeps NCCL off the one protocol that a software transport cannot
// carry: it may show a 128-byte line's flag before the data. No property can
// say so. The result is a remark for the start-up line.
func (p *Plugin) avoidLL128(settings config.Settings, device *endpoint.Device) string {
	anotherNetwork := settings.Net != "" && !strings.EqualFold(settings.Net, Name)
	switch {
	case anotherNetwork || !device.Rails()[0].Software:
	case settings.Proto == "":
		if err := cenv.Set("NCCL_PROTO", "^LL128"); err != nil {
			p.log.Warnf("cannot keep NCCL off LL128, which may corrupt data over tcp: %v. Set NCCL_PROTO=^LL128", err)
			return ""
		}
		return ", set NCCL_PROTO=^LL128"
	case allowsLL128(settings.Proto):
		p.log.Warnf("NCCL_PROTO=%q allows LL128, which may corrupt data over tcp. Unset it, or leave LL128 out", settings.Proto)
	}
	return ""
}

// allowsLL128 reads NCCL_PROTO: lists split by ";", each with an optional
// "collective:" and "^" before it. Only the first can cover all collectives.
func allowsLL128(proto string) bool {
	for i, clause := range strings.Split(strings.ToUpper(proto), ";") {
		_, list, scoped := strings.Cut(clause, ":")
		if !scoped {
			list = clause
		}
		list, excludes := strings.CutPrefix(strings.TrimSpace(list), "^")
		named := slices.Contains(strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' }), "LL128")
		if named != excludes || scoped && i == 0 {
			return true
		}
	}
	return false
}
