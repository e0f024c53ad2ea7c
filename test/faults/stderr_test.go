package faults

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
)

// loggerOff is how NCCL runs by default.
const loggerOff = "NCCL_DEBUG="

// printed ends the rank, and returns the lines of its standard error.
func (r *rank) printed() []string {
	r.takeWarnings()
	r.Exit()
	return strings.FieldsFunc(r.TakeOutput(), func(c rune) bool { return c == '\n' })
}

func TestAHealthyJobPrintsNothing(t *testing.T) {
	sender, receiver := start(t, loggerOff, "NCCL_WEFT_WORKER=misspelt"), start(t, loggerOff)
	send, recv := exchange(t, sender, receiver)
	send.close()
	recv.close()
	oneHost := start(t, loggerOff, "NCCL_PROTO=LL128")
	for _, r := range []*rank{sender, receiver, oneHost} {
		assert.Empty(t, r.printed())
	}
}

func TestARefusalIsPrintedOnceHoweverManyConnectionsFail(t *testing.T) {
	a, b := start(t, loggerOff, "NCCL_PROTO=LL"), start(t, loggerOff, "NCCL_PROTO=Simple")
	for range 3 {
		refuse(t, a, b)
		refuse(t, b, a)
	}
	for _, r := range []*rank{a, b} {
		lines := r.printed()
		require.Len(t, lines, 1)
		assert.Regexp(t, "^weft: refused: .*Set NCCL_PROTO=Simple on every rank$", lines[0])
	}
}

func TestAKilledPeerIsPrintedOnce(t *testing.T) {
	survivor, doomed := start(t, loggerOff), start(t)
	send, _ := exchange(t, survivor, doomed)
	_, recv := exchange(t, doomed, survivor)
	doomed.Kill()
	failWithin(t, promptly, nccl.RemoteError, send.message(large), recv.message(large))
	lines := survivor.printed()
	require.Len(t, lines, 1)
	assert.Regexp(t, "^weft: lost its connection with .*has exited or was killed", lines[0])
}

func TestWhenStandardErrorIsUsed(t *testing.T) {
	for settings, lines := range map[string]int{
		loggerOff: 1, "NCCL_DEBUG=VERSION": 1, "NCCL_DEBUG=info": 0,
		loggerOff + " NCCL_WEFT_STDERR=off": 0, loggerOff + " NCCL_NET=Socket": 0,
	} {
		t.Run(settings, func(t *testing.T) {
			printed := start(t, append(strings.Fields(settings), "NCCL_WEFT_WORKERS=many")...).printed()
			require.Len(t, printed, lines)
			for _, line := range printed {
				assert.Regexp(t, `^weft: not in use on .*NCCL_WEFT_WORKERS="many"`, line)
			}
		})
	}
}
