package cluster

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// It is not parallel, as it suspends the whole process.
func TestASuspensionDoesNotUseUpAStepsLimit(t *testing.T) {
	suspend := exec.Command("sh", "-c", `read _; kill -STOP $0; sleep 1.5; kill -CONT $0`, strconv.Itoa(os.Getpid()))
	start, err := suspend.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, suspend.Start())

	late, began := errors.New("late"), time.Now()
	limited, cancel := withRunningLimit(t.Context(), time.Second, late)
	defer cancel()
	require.NoError(t, start.Close())
	<-limited.Done()
	took := time.Since(began)
	require.NoError(t, suspend.Wait())
	require.Equal(t, late, context.Cause(limited))
	require.Greater(t, took, 2*time.Second)
}
