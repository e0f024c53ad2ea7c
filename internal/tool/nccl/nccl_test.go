package nccl_test

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
)

func TestRevokedMemoryFaultsAndRenewedMemoryIsBlank(t *testing.T) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	memory, err := nccl.AllocGuarded(100)
	require.NoError(t, err)
	data := memory.Bytes()
	data[99] = 1
	require.NoError(t, memory.Revoke())
	assert.Panics(t, func() { data[99] = 2 })
	require.NoError(t, memory.Renew())
	assert.Zero(t, data[99])
	require.NoError(t, memory.Free())
}

func TestEnvironmentIsTheOneCSees(t *testing.T) {
	require.NoError(t, nccl.Setenv("WEFT_HOST_TEST", "1"))
	assert.Equal(t, "1", nccl.Getenv("WEFT_HOST_TEST"))
	require.NoError(t, nccl.Unsetenv("WEFT_HOST_TEST"))
	assert.Empty(t, nccl.Getenv("WEFT_HOST_TEST"))
	require.Error(t, nccl.Setenv("A=B", "1"))
}
