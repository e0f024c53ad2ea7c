package top

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"weft/internal/monitor"
)

func read(text string) *Saved {
	var saved Saved
	saved.Read("in", strings.NewReader(text))
	return &saved
}

func line(t testing.TB, snapshots ...monitor.Snapshot) string {
	var text strings.Builder
	require.NoError(t, WriteJSON(&text, Report{Blockers: []monitor.Verdict{}, Snapshots: snapshots}))
	return text.String()
}

// talkative has a warning that looks like all that the reader goes by.
func talkative(number int) monitor.Snapshot {
	s := rank(number)
	s.Recent = slices.Repeat([]monitor.Notice{{Message: strings.Repeat(` 0: {"findings":[] \ 語 } [0] `, 25)}}, monitor.MaxRecent)
	return s
}

func TestLaunchersPrefixesAndBannersAreSkipped(t *testing.T) {
	for _, prefix := range []string{"%4d: ", "[1,%d]<stdout>:", "[prterun-n1-7@1,%d]<stdout>: ", "[%d] ", "node%d.lab: ", "[default%d]:", "[pod/w-%d/main] ", "2026-01-01T10:00:0%dZ "} {
		text := "Welcome to {the cluster}!\r\n\n{ no end\n"
		for i := range 2 {
			text += fmt.Sprintf(prefix, i) + "Last login: today\n" + fmt.Sprintf(prefix, i) + line(t, talkative(i))
		}
		saved := read(text)
		assert.Equal(t, []monitor.Snapshot{talkative(0), talkative(1)}, saved.Snapshots(), prefix)
		assert.Contains(t, strings.Join(saved.Lines(), "\n"), `not the output of 'weft top --once --json', from "Welcome to {the cluster}!"`)
	}
	assert.Equal(t, []string{`in: skipped line prefixes such as "7: "`}, read("7: "+line(t, rank(0))).Lines())
}

// mix passes on the hosts' outputs in parts, in a random order.
func mix(random *rand.Rand, outputs []string, part func(host int, rest string) (taken int, written string)) string {
	var mixed strings.Builder
	for outputs = slices.Clone(outputs); strings.Join(outputs, "") != ""; {
		if host := random.IntN(len(outputs)); outputs[host] != "" {
			taken, written := part(host, outputs[host])
			outputs[host] = outputs[host][taken:]
			mixed.WriteString(written)
		}
	}
	return mixed.String()
}

// srunPart is whole lines that fit 1024 bytes, or else that much of a line.
func srunPart(rest string) string {
	part := rest[:min(len(rest), 1024)]
	if end := strings.LastIndexByte(part, '\n'); end >= 0 {
		return part[:end+1]
	}
	return strings.ToValidUTF8(part, "")
}

func TestReportsThatALauncherCutsAndMixesArePutTogether(t *testing.T) {
	var want []monitor.Snapshot
	var lines, pieces []string
	for i := range 4 {
		var text strings.Builder
		require.NoError(t, NewReport([]monitor.Snapshot{talkative(i)}, time.Second).WritePieces(&text))
		want, lines, pieces = append(want, talkative(i)), append(lines, line(t, talkative(i))), append(pieces, text.String())
	}
	srun := func(_ int, rest string) (int, string) { return len(srunPart(rest)), srunPart(rest) }
	labelled := func(host int, rest string) (_ int, written string) {
		for each := range strings.Lines(srunPart(rest)) {
			written += fmt.Sprintf("%2d: %s\n", host, strings.TrimSuffix(each, "\n"))
		}
		return len(srunPart(rest)), written
	}
	tagged := func(host int, rest string) (_ int, written string) {
		part := strings.ToValidUTF8(rest[:min(len(rest), 700)], "")
		for each := range strings.Lines(part) {
			written += fmt.Sprintf("[1,%d]<stdout>:%s", host, each)
		}
		return len(part), written
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 3 {
		assert.Equal(t, want, read(mix(random, pieces, srun)).Snapshots(), "srun")
		assert.Equal(t, want, read(mix(random, pieces, labelled)).Snapshots(), "srun --label")
		assert.Equal(t, want, read(mix(random, lines, labelled)).Snapshots(), "srun --label, with a wrapper")
		assert.Equal(t, want, read(mix(random, lines, tagged)).Snapshots(), "mpirun --tag-output, with a wrapper")
		assert.Equal(t, want, read(mix(random, pieces, tagged)).Snapshots(), "mpirun --tag-output")
	}

	first := strings.SplitAfter(pieces[0], "\n")
	for lost := range len(first) - 1 {
		saved := read(strings.Join(slices.Delete(slices.Clone(first), lost, lost+1), "") + pieces[1])
		assert.Equal(t, want[1:2], saved.Snapshots())
		assert.Equal(t, []string{"in: skipped 1 report that is cut short"}, saved.Lines())
	}
}

func TestABadHostCostsOnlyItsOwnPart(t *testing.T) {
	good := line(t, rank(1))
	for bad, note := range map[string]string{
		line(t, talkative(0))[:500]:            "1 report that is cut short",
		line(t, talkative(0))[:500] + "\n":     "1 report that is cut short",
		"ssh: connect to host n3: timed out\n": "1 line that is not the output",
		`{"settings":[]}`:                      "JSON that is not the output",
		`{"kind":"error"}`:                     "give weft top the log's folder",
		`{"snapshots":[{"format":9}]}`:         "has format 9",
		`{"snapshots":7}`:                      "a damaged report",
	} {
		saved := read(bad + good)
		assert.Equal(t, []monitor.Snapshot{rank(1)}, saved.Snapshots(), bad)
		require.Len(t, saved.Lines(), 1, bad)
		assert.Contains(t, saved.Lines()[0], note)
	}
	var saved Saved
	for i := range 512 {
		saved.Read(fmt.Sprint("node", i), strings.NewReader("\n"))
	}
	assert.Equal(t, []string{"node0: skipped, as it is empty (and 511 more like it)"}, saved.Lines())
	assert.Zero(t, saved.Reports)
}

func TestATaggedReportMayBeCutAnywhere(t *testing.T) {
	whole := strings.TrimSpace(line(t, rank(0, on(1))))
	for _, tag := range []string{"[1,0]<stdout>:", "Thu Dec  3 20:53:09 2026[1,0]<stdout>:"} {
		for cut := range whole {
			require.Len(t, read(tag+whole[:cut]+tag+whole[cut:]).Snapshots(), 1, whole[:cut])
		}
	}
}

func TestAReportWhoseStartPdshDroppedIsNamed(t *testing.T) {
	long := line(t, slices.Repeat([]monitor.Snapshot{talkative(0)}, 40)...)
	assert.Contains(t, strings.Join(read("n1: "+long[len(long)-128<<10:]).Lines(), "\n"), "pdsh keeps only the last 128 KiB of a line")
}

type endless string

func (e endless) Read(into []byte) (int, error) {
	return copy(into, strings.Repeat(string(e), len(into)/len(e)+1)), nil
}

func TestAnInputWithNoEndIsGivenUp(t *testing.T) {
	for _, text := range []string{strings.Repeat("y", 2000) + "\n", "\x00"} {
		var saved Saved
		saved.Read("in", io.MultiReader(strings.NewReader(line(t, rank(0))), endless(text)))
		assert.Contains(t, saved.Lines(), "in: skipped the rest: over 16 MiB of it is no report")
		assert.Len(t, saved.Snapshots(), 1)
	}
}

func TestAReportIsReadHoweverItWasSaved(t *testing.T) {
	early, late := rank(0), rank(0, on(1))
	late.Time = time.Unix(100, 0).UTC()
	pretty, err := json.MarshalIndent(Report{Snapshots: []monitor.Snapshot{late}}, "", "  ")
	require.NoError(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(line(t, late))
	require.NoError(t, err)
	for _, text := range []string{
		"\uFEFF" + strings.ReplaceAll(line(t, late)+line(t, early), "\n", "\r\n"),
		strings.TrimSpace(line(t, early)) + " " + strings.TrimSpace(line(t, late)),
		string(pretty), utf16,
	} {
		saved := read(text)
		assert.Equal(t, []monitor.Snapshot{late}, saved.Snapshots())
		assert.Empty(t, saved.Lines())
	}
}

func TestReportsOfRelease020OpenWhole(t *testing.T) {
	var all []monitor.Snapshot
	for _, host := range []string{"alpha", "beta"} {
		text, err := os.ReadFile("testdata/0.2.0/" + host + ".json")
		require.NoError(t, err)
		saved := read(string(text))
		assert.Empty(t, saved.Lines())
		var before, after struct{ Snapshots json.RawMessage }
		require.NoError(t, json.Unmarshal(text, &before))
		require.NoError(t, json.Unmarshal([]byte(line(t, saved.Snapshots()...)), &after))
		assert.JSONEq(t, string(before.Snapshots), string(after.Snapshots))
		all = append(all, saved.Snapshots()...)
	}
	text := NewReport(all, time.Second).Text()
	assert.Contains(t, text, "4 processes on 2 hosts\nAll 3 others wait for rank 2 (beta:")
	assert.Regexp(t, `alpha +eth0 .* link down`, text)
}

// fill sets every string, and gives every list one element, so that it covers fields that are yet to come.
func fill(v reflect.Value, text string) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(text)
	case reflect.Float64:
		v.SetFloat(1e300)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), text)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), text)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value, text)
			}
		}
	}
}

const hostile = "\x1b]0;x\a\t\n\u202e"

func TestEveryStringOfASnapshotStaysShortText(t *testing.T) {
	var s monitor.Snapshot
	fill(reflect.ValueOf(&s).Elem(), hostile+strings.Repeat("x", 5000))
	s.Format, s.State, s.Communicators[0].Size = monitor.Format, monitor.Running, 1
	report := NewReport(read(line(t, s)).Snapshots(), time.Second)
	require.Len(t, report.Snapshots, 1)
	require.NotEmpty(t, report.Snapshots[0].Communicators)
	again := line(t, report.Snapshots...)
	assert.Empty(t, regexp.MustCompile(`"\w+":\[?"\\u001b`).FindAllString(again, -1), "the fields that are not cleaned")
	assert.Zero(t, strings.Count(again, strings.Repeat("x", monitor.MaxNotice)))
	assert.Contains(t, report.Text(), `\x1b]0;x\a\t\n\u202e`)
	assert.NotRegexp(t, "[\x1b\a\t\u202e]", report.Text())
}
