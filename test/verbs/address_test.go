package verbs

import (
	"testing"

	"weft/test/internal/harness"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPortJoinsLateAndFollowsItsAddress(t *testing.T) {
	process{env: []string{"NCCL_WEFT_BACKEND=ib", "NCCL_IB_HCA=^rxe0b,rxe1b"}}.run(t, func() {
		const restore = "ip address flush dev rail1a scope global; ip address add 10.77.1.1/24 dev rail1a; ip link set rail1a up"
		change(t, "ip link set rail1a down; ip address flush dev rail1a scope global; until grep -q DOWN /sys/class/infiniband/rxe1b/ports/1/state; do sleep 0.1; done", restore)
		sender, receiver := load(t), loadNode(t, "NCCL_IB_HCA=^rxe0a,rxe1a")
		assert.Equal(t, []string{"rxe0a"}, sender.names())
		assert.Equal(t, []string{"rxe0b"}, receiver.names())
		l := sender.connectTo(receiver)
		require.True(t, l.usesRDMA("rail0a"))
		require.Empty(t, sender.takeWarnings(), "an unplugged port is no news")

		shell(t, restore)
		sender.cutRailZero()
		receiver.expectsWarnings = true
		require.True(t, l.usesRDMA("rail1a"))

		shell(t, "ip address del 10.77.1.1/24 dev rail1a; ip address add 10.77.1.9/24 dev rail1a")
		await(t, "word of the new address", func() bool {
			sender.readLog()
			return len(harness.Containing(sender.warnings, "rxe1a:1: the port", "10.77.1.9")) > 0
		})
		require.True(t, l.usesRDMA("rail1a"))
	})
}
