package command

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/conformance"
	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

func TestSoundPluginPassesEveryCase(t *testing.T) {
	harness.CheckConformance(t, "", conformance.Options{Library: harness.BuildTestPlugin(t, 8, harness.NoFault), Devices: []int{0, 1}, Shrink: 4})
}

func TestSoundPluginPassesThroughEveryABI(t *testing.T) {
	for abi := nccl.OldestABI; abi <= nccl.NewestABI; abi++ {
		t.Run(fmt.Sprint("v", abi), func(t *testing.T) {
			harness.CheckConformance(t, "^(properties|repeated-init|reload|grouped-receives|ll-units)$",
				conformance.Options{Library: harness.BuildTestPlugin(t, abi, harness.NoFault), Shrink: 8})
		})
	}
}

func TestCutIsRightWhereRegistrationsAreGlobal(t *testing.T) {
	harness.CheckConformance(t, "^oversized", conformance.Options{Library: harness.BuildTestPlugin(t, 8, "CUTS_AND_SAYS_SO")})
}

var faults = []struct {
	fault   harness.PluginFault
	cases   string // each must fail
	failure string // for this reason
}{
	{"LACKS_SLOT", "table", `NULL: \[iflush\]`},
	{"LEAVES_PROPERTY", "properties", "unwritten: port"},
	{"CHANGES_PROPERTY", "stable-properties", "changed after a new init"},
	{"REFUSES_SECOND_INIT", "repeated-init", "init: ncclInternalError"},
	{"UNLOADS", "reload", "listen: ncclInternalError"},
	{"BLOCKS_IN_CONNECT", "connect-never-blocks self-connection", "one call of connect took"},
	{"BLOCKS_IN_ACCEPT", "accept-never-blocks", "one call of accept took"},
	{"OVERRUNS_HANDLE", "handle-buffers", "outside the handle"},
	{"TRUSTS_HANDLE", "foreign-handle", "refusing a foreign handle took"},
	{"LEAKS_LISTENERS", "unused-listen", "listen: ncclSystemError"},
	{"LISTEN_OWNS_COMM", "recv-outlives-listen", "ncclRemoteError"},
	{"CRASHES_ON_NULL", "null-closes", "crash"},
	{"WAITS_IN_CLOSE", "abort-with-stopped-peer", "close with requests in flight took"},
	{"TOUCHES_AFTER_DEREG", "abort-receiver abort-sender", "crash"},
	{"UNCOUNTED_REGIONS", "repeated-registration overlapping-registration reused-address", "isend: ncclInternalError"},
	{"NEEDS_ALIGNMENT", "unaligned-registration", "regMr: ncclSystemError"},
	{"IGNORES_TAGS", "grouped-receives tags-in-any-order no-tag-starvation", `byte \d+ is|size of|ncclInvalidUsage`},
	{"REORDERS", "posting-order", `byte \d+ is|size of`},
	{"DROPS_EMPTY", "empty-messages", "size of|ncclInvalidUsage"},
	{"OVERRUNS_RECEIVE", "oversized-small oversized-large", "size of|past the end"},
	{"CUTS_SILENTLY", "oversized-small oversized-large", "was cut, though regIsGlobal is 0"},
	{"DONE_BEFORE_READ", "source-reusable", "read after the plugin had given it back"},
	{"DONE_BEFORE_SENT", "idle-comm", "hang: still waiting for .*receives"},
	{"LOSES_SENDS_ON_CLOSE", "sends-survive-close sends-survive-exit sends-survive-bare-exit", "test: ncclRemoteError"},
	{"BLOCKS_IN_SEND", "stopped-peer", "a data call with the peer stopped took|hang"},
	{"ADVANCES_ONLY_IN_TEST", "untested-requests-advance", "hang"},
	{"FLIPS_BYTE", "every-size", "byte 65536 is"},
	{"FLIPS_FAR_BYTE", "gigabyte", `byte \d+ is`},
	{"WRITES_PAST_LENGTH", "short-sends random-traffic many-threads", "past the end"},
	{"TEARS_WORDS", "ll-units", "were seen as"},
	{"WRITES_AFTER_DONE", "no-write-after-done", "written after its receive was done"},
	{"FEW_REQUESTS", "request-capacity", "hang: still waiting for the plugin to take 32 receives"},
	{"WRONG_SIZE", "every-size", "test reported a size of 8"},
	{"LEAVES_DONE", "closed-peer", `left \*done`},
	{"IGNORES_NULL_SIZES", "null-sizes bootstrap", "crash"},
	{"IGNORES_LOST_PEER", "closed-peer killed-sender killed-receiver killed-with-backlog", "noticing that the peer has gone took"},
	{"FAILS_SILENTLY", "killed-sender", "no warning"},
	{"HANGS", "every-size", "hang"},
	{"CRASHES", "every-size", "crash"},
	{"EXITS", "every-size", "crash: exit status 0"},
}

func TestEachFaultFailsTheCaseOfItsRule(t *testing.T) {
	for _, f := range faults {
		t.Run(string(f.fault), func(t *testing.T) {
			t.Parallel()
			options := conformance.Options{Library: harness.BuildTestPlugin(t, 8, f.fault), Shrink: 64}
			// Where the failure is a deadline, do not sit all of it out.
			switch {
			case strings.Contains(f.failure, "hang"):
				options.Stretch = 0.2
			case strings.Contains(f.failure, "took"):
				options.Stretch = 0.5
			}
			for name := range strings.FieldsSeq(f.cases) {
				cases := conformance.Matching(regexp.MustCompile("^" + name + "$"))
				require.Len(t, cases, 1, name)
				result := conformance.Run(t.Context(), cases[0], options)
				assert.False(t, result.Passed, name)
				assert.Regexp(t, f.failure, result.Failure, name)
				if f.fault != "LACKS_SLOT" {
					assert.Contains(t, result.Log, "NET/test v8", "the report must hold the plugin's log")
				}
			}
		})
	}
}
