package page

import (
	"slices"

	"weft/internal/tool/cluster"
	"weft/internal/tool/cluster/judge"
)

// shade is a step of the heat map. The steps differ in lightness, so that they need no colour vision.
type shade struct {
	Class, Meaning string
	least          float64 // share of the rail's typical rate
}

var shades = []shade{
	{"full", "95% or more", 0.95},
	{"high", "85 to 95%", 0.85},
	{"mid", "70 to 85%", 0.7},
	{"low", "40 to 70%", 0.4},
	{"least", "under 40%", 0},
	{"none", "no rate", 0},
}

func shadeOf(gbps, typical float64) string {
	if gbps > 0 && typical > 0 {
		for _, s := range shades {
			if gbps >= s.least*typical {
				return s.Class
			}
		}
	}
	return "none"
}

// sign is the letter that stands for an outcome in a cell.
type sign struct {
	Outcome         judge.Outcome
	Letter, Meaning string
}

var signs = []sign{
	{judge.Corrupt, "W", "wrong data"},
	{judge.Miscabled, "C", "wrong cable"},
	{judge.Dead, "X", "unreachable"},
	{judge.LargeFail, "M", "large messages fail"},
	{judge.Lossy, "L", "loses packets"},
	{judge.Slow, "S", "slow"},
	{judge.Detour, "D", "another NIC carried the data"},
	{oddMTU, "U", "another MTU than most"},
	{judge.Unsure, "?", "short of CPU"},
	{judge.Untried, "", "not tried"},
	{judge.Good, "", "good"},
}

func signOf(outcome judge.Outcome) sign {
	if i := slices.IndexFunc(signs, func(s sign) bool { return s.Outcome == outcome }); i >= 0 {
		return signs[i]
	}
	return sign{Outcome: outcome, Meaning: string(outcome)}
}

// signsIn returns the letters that a report's maps may show.
func signsIn(report cluster.Report) []sign {
	seen := map[judge.Outcome]bool{}
	for _, host := range report.Hosts {
		for _, nic := range host.NICs {
			seen[nic.Outcome] = true
		}
	}
	for _, link := range report.Links {
		seen[link.Outcome] = true
	}
	return slices.DeleteFunc(slices.Clone(signs), func(s sign) bool { return s.Letter == "" || !seen[s.Outcome] })
}
