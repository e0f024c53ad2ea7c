package fabrics

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/sys"
	"weft/ofi/libfabric"
	"weft/ofi/provider"
	"weft/test/internal/harness"
)

// bare is an endpoint with nothing of weft above it.
type bare struct {
	*libfabric.SharedEndpoint
	domain  *libfabric.SharedDomain
	buffer  libfabric.Buffer
	context libfabric.Context
}

func openBare(t *testing.T, posed harness.Provider) (b bare) {
	library, err := libfabric.Load()
	require.NoError(t, err)
	provider.Filter(posed).Candidates(library.Version)[0].SetDefaults(library.Version)
	infos, err := library.FindShared(libfabric.Query{Provider: string(posed)})
	require.NoError(t, err)
	b.domain, err = libfabric.OpenSharedDomain(infos[0])
	require.NoError(t, err)
	b.SharedEndpoint, err = b.domain.OpenEndpoint(libfabric.EndpointSpec{EventQueue: posed == harness.EFA})
	require.NoError(t, err)
	memory, err := sys.Map(8 * kib)
	require.NoError(t, err)
	b.buffer.Bytes, b.context = memory[:4*kib], libfabric.Context(sys.AddressOf(memory[4*kib:]))
	return b
}

func (b *bare) register(t *testing.T) libfabric.SharedRegion {
	region, err := b.domain.Register(libfabric.Registration{Memory: b.buffer.Bytes, Access: libfabric.ReceiveInto})
	require.NoError(t, err)
	b.buffer.Descriptor = region.Descriptor
	return region
}

func (b *bare) receive(tag uint64) {
	for b.Receive(b.buffer, tag, b.context) != nil {
		continue // the layer refuses a post now and then
	}
}

func TestEndpointHasOneLife(t *testing.T) {
	isolate(t, layer(t).Env(harness.OPX), func() {
		b := openBare(t, harness.OPX)
		_, err := b.domain.OpenEndpoint(libfabric.EndpointSpec{})
		require.ErrorIs(t, err, libfabric.ErrOccupied)
		require.NoError(t, b.Close())
		require.ErrorIs(t, b.Close(), libfabric.ErrClosed)
		require.ErrorIs(t, b.Receive(b.buffer, 0, b.context), libfabric.ErrClosed)
		_, err = b.domain.OpenEndpoint(libfabric.EndpointSpec{})
		require.NoError(t, err)
		assert.EqualValues(t, 2, counts(t).EndpointsOpened)
	})
}

func TestLayerEndsTheProcessOnABreach(t *testing.T) {
	for breach, c := range map[string]struct {
		provider harness.Provider
		commit   func(t *testing.T, b bare)
	}{
		"beside a live endpoint": {harness.OPX, func(t *testing.T, _ bare) { openBare(t, harness.OPX) }},
		"in use twice":           {harness.OPX, func(_ *testing.T, b bare) { b.receive(1); b.receive(2) }},
		"no descriptor":          {harness.EFA, func(_ *testing.T, b bare) { b.receive(1) }},
		"too wide":               {harness.CXI, func(_ *testing.T, b bare) { b.receive(1 << 48) }},
		"regions bound to it":    {harness.CXI, func(t *testing.T, b bare) { b.register(t); _ = b.Close() }},
		"closed under an operation": {harness.EFA, func(t *testing.T, b bare) {
			region := b.register(t)
			b.receive(1)
			require.NoError(t, region.Close())
			_, _, _ = b.Poll(make([]libfabric.Completion, 1))
		}},
	} {
		t.Run(breach, func(t *testing.T) {
			if harness.IsIsolated() {
				c.commit(t, openBare(t, c.provider))
				return
			}
			t.Parallel()
			process, _ := withState(t, layer(t).Env(c.provider))
			p := process.Start(t)
			err, output := p.Wait(), p.TakeOutput()
			require.EqualError(t, err, "exit status 70", output)
			assert.Regexp(t, "breach: .*"+breach, output)
		})
	}
}
