package topo_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"weft/internal/host/topo"
	topotool "weft/internal/tool/topo"
)

const good = `<!-- a note -->
<system version="1">
  <cpu numaid="0" affinity="00ff" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
    <pci busid="ffff:ff:01.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:00:10.0"/>
      <pci busid="0000:00:11.0"/>
    </pci>
  </cpu>
</system>
`

func edited(before, after string) string { return strings.ReplaceAll(good, before, after) }

func check(t *testing.T, text string) topotool.Report {
	t.Helper()
	return topotool.Check([]byte(text), flatGuest(t), topotool.NCCL)
}

func TestWhatNCCLReadsPassesUnchanged(t *testing.T) {
	for _, text := range []string{good, edited("\n", "\r\n"), edited("/>", " />"), edited(`" `, `"  `), edited("\n", ""), edited("a note", "a\tnote")} {
		report := check(t, text)
		assert.Empty(t, report.Findings, text)
		assert.True(t, report.Loads)
		assert.Equal(t, good, topo.Format(report.File))
	}
	assert.Empty(t, check(t, edited("a note", "weft topo generate --pair a=b")).Findings)
}

func TestWhatNCCLCannotParseIsNamedAndRepaired(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(good)
	require.NoError(t, err)
	for code, text := range map[string]string{
		"declaration":    `<?xml version="1.0" encoding="ISO-8859-1"?>` + "\n" + good,
		"doctype":        "<!DOCTYPE system>\n" + good,
		"bom":            "\ufeff" + good,
		"utf-16":         utf16,
		"tab":            edited("  ", "\t"),
		"no-break-space": edited("  ", "\u00a0"),
		"curly-quotes":   edited(`"16"`, "“16”"),
		"single-quotes":  edited(`"`, "'"),
		"spaced-equals":  edited("=", " = "),
		"line-break":     edited(" link_speed", "\n link_speed"),
		"syntax":         edited("</cpu>", "socket 0</cpu>"),
		"version":        edited(`version="1"`, `version="2"`),
		"switch-class":   edited(` class="0x060400"`, ""),
	} {
		report := check(t, text)
		require.Equal(t, []string{code}, codes(report.Findings))
		assert.True(t, report.Failed() && report.Findings[0].Repaired && !report.Loads, code)
		assert.Empty(t, check(t, topo.Format(report.File)).Findings, code)
	}
	report := check(t, "\ufeff<?xml version=\"1.0\"?>\r\n"+edited("  ", "\t"))
	assert.Equal(t, []string{"bom", "declaration", "tab"}, codes(report.Findings))
	assert.Equal(t, 4, report.Findings[2].Line)
	assert.Equal(t, good, topo.Format(report.File))
}

func TestNCCLsLimitsAreReported(t *testing.T) {
	var attributes, switches strings.Builder
	for i := range 250 {
		if i < 9 {
			fmt.Fprintf(&attributes, ` a%d=""`, i)
		}
		fmt.Fprintf(&switches, `<pci busid="eeee:%02x:00.0" class="0x060400"/>`, i)
	}
	for problem, text := range map[string]string{
		"17 attributes with those that NCCL adds": edited(`10.0"/>`, `10.0"`+attributes.String()+"/>"),
		"longer than the 253 characters":          edited("<system ", `<system name="`+strings.Repeat("x", 254)+`" `),
		"258 elements with those that NCCL adds":  edited("</cpu>", switches.String()+"</cpu>"),
	} {
		report := check(t, text)
		assert.False(t, report.Loads)
		assert.Contains(t, fmt.Sprint(report.Findings), problem)
	}
	assert.Empty(t, check(t, edited("<system ", `<system name="`+strings.Repeat("x", 253)+`" `)).Findings)
}

func TestLinkSpeedsAreReadAsNCCLDoes(t *testing.T) {
	planned := func(text string) float64 { return flatGuest(t).View(parse(t, text)).NodeOf(gpu).Parent().Link.GBs() }
	for speed, want := range map[string]float64{"16 GT/s": 24, "16.0 GT/s PCIe": 24, "16.0 GT/s": 12, "Unknown": 12} {
		text := edited("16.0 GT/s PCIe", speed)
		assert.InDelta(t, want, planned(text), 0, speed)
		assert.Equal(t, want == 12, len(check(t, text).Findings) == 1, speed)
	}
	assert.Equal(t, good, topo.Format(check(t, edited("16.0 GT/s PCIe", "16.0 GT/s")).File))
	assert.False(t, check(t, edited("16.0 GT/s PCIe", "Unknown")).Findings[0].Repaired)
}

func TestMissingFileAndUnmatchedIDs(t *testing.T) {
	report := topotool.CheckFile(filepath.Join(t.TempDir(), "none.xml"), flatGuest(t), topotool.NCCL)
	assert.Equal(t, []string{"missing"}, codes(report.Findings))
	assert.True(t, report.Failed() && report.Loads)

	text := edited("0000:00:1", "0000:3b:1")
	report = check(t, text)
	assert.True(t, report.Failed() && report.Loads)
	assert.Equal(t, []string{"unlisted", "unmatched"}, codes(report.Findings))
	assert.Contains(t, report.Findings[0].Title, "0000:3b:10.0, 0000:3b:11.0")
	assert.Equal(t, topo.PHB, flatGuest(t).View(parse(t, text)).Distance(gpu, nic))
}

func TestSilentMistakes(t *testing.T) {
	for _, c := range []struct {
		code, before, after string
		repaired            bool
	}{
		{"busid-spelling", "0000:00:10.0", "00000000:00:10.0", true},
		{"busid-spelling", "ffff:ff", "FFFF:FF", true},
		{"upper-case", "busid", "busId", true},
		{"affinity", "00ff", "ff00", true},
		{"cpu-attributes", ` arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143"`, "", true},
		{"switch-address", "ffff:ff:01.0", "0000:00:05.0", true},
		{"link-width", `"16"`, `"x16"`, true},
		{"switch-is-device", "ffff:ff:01.0", "0000:00:10.0", false},
		{"duplicate", "00:11.0", "00:10.0", false},
		{"wrong-device", "00:11.0", "00:05.0", false},
		{"wrong-device", `11.0"`, `11.0" class="0x030200"`, false},
		{"busid", "0000:00:11.0", "mlx5_0", false},
		{"numaid", `numaid="0"`, "", false},
		{"numa-node", `numaid="0"`, `numaid="2"`, false},
		{"skipped", "cpu", "socket", false},
		{"switch-link", ` link_speed="16.0 GT/s PCIe"`, "", false},
		{"guess", "a note", "GUESS: by bus order", false},
		{"slow-link", "16.0 GT/s", "2.5 GT/s", false},
	} {
		report := check(t, edited(c.before, c.after))
		assert.Contains(t, codes(report.Findings), c.code)
		assert.Equal(t, c.repaired, topo.Format(report.File) == good, c.code)
	}
}

func TestWhatIsNoTopologyFile(t *testing.T) {
	for problem, text := range map[string]string{
		"the file is empty":                      "\n",
		"holds no XML element":                   "hello",
		`"domain", not "system"`:                 "<domain/>",
		`line 2: "system" is never closed`:       edited("</system>", ""),
		`"cpu" ends while "pci" of line 4`:       edited("</pci>", ""),
		"closes nothing":                         good + "</pci>",
		"follows the end of system":              good + good,
		"more than 16384 elements, or 32 levels": strings.Repeat("<pci>", 100),
	} {
		report := check(t, text)
		assert.Nil(t, report.File)
		assert.Contains(t, fmt.Sprint(report.Findings), problem)
	}
}

func TestTextStaysText(t *testing.T) {
	file := &topo.Element{Name: "system", Comments: []string{"a --> <b>\x1b"}}
	file.Set("name", "\"/><pci>&\n")
	assert.Equal(t, "<!-- a - -> <b>? -->\n<system name=\"&quot;/&gt;&lt;pci&gt;&amp;?\"/>\n", topo.Format(file))
}

func FuzzRepairedFilesParse(f *testing.F) {
	f.Add(good)
	f.Add(edited("<!-- a note -->", "<!--->-->\t<?x?>"))
	f.Fuzz(func(t *testing.T, text string) {
		report := topotool.Check([]byte(text), &topotool.Machine{Machine: new(topo.Machine)}, topotool.NCCL)
		for _, found := range report.Findings {
			assert.Equal(t, topo.Printable(found.Title), found.Title)
		}
		if report.File != nil {
			for _, found := range topotool.Check([]byte(topo.Format(report.File)), nil, topotool.NCCL).Findings {
				assert.False(t, found.Repaired, found)
			}
		}
	})
}

func TestEachLibraryHasItsOwnLimits(t *testing.T) {
	wide := func(switches, each int) string {
		text := `<system version="2"><cpu numaid="0">`
		for s := range switches {
			text += fmt.Sprintf(`<pci busid="%04x:00:00.0"><gpu>%s</gpu></pci>`, s, strings.Repeat("<xgmi/>", each))
		}
		return text + "</cpu></system>"
	}
	for text, wanted := range map[string]string{
		wide(32, 7): "", wide(32, 32): "1090 elements; RCCL holds 1023 up to ROCm 6.2, then 8191",
		wide(1, 513): "513 elements inside one, and RCCL holds 512", wide(20, 500): "10042 elements with those that RCCL adds, and it holds 8191",
	} {
		report := topotool.Check([]byte(text), nil, topotool.RCCL)
		assert.Equal(t, !strings.Contains(wanted, ", and"), report.Loads, wanted)
		assert.Equal(t, wanted == "", len(report.Findings) == 0)
		assert.Contains(t, fmt.Sprint(report.Findings), wanted)
	}
}

func TestASwitchThatIsWrittenTwiceIsOnlyAWarning(t *testing.T) {
	const again = `</pci><pci busid="ffff:ff:01.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">`
	report := check(t, edited(`00:10.0"/>`, `00:10.0"/>`+again))
	assert.False(t, report.Failed())
	assert.Contains(t, fmt.Sprint(report.Findings), "takes the two for separate switches")
}

func TestAMistakeThatFillsAFileIsRepairedEverywhereAndListedBriefly(t *testing.T) {
	report := check(t, edited("</cpu>", strings.Repeat(`<pci BUSID="0000:00:10.0"/>`, 1000)+"</cpu>"))
	assert.Less(t, len(report.Findings), 300)
	assert.Contains(t, codes(report.Findings), "limit")
	assert.NotContains(t, topo.Format(report.File), "BUSID")
}
