package child_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/child"
)

// echo answers one message with that message, its arguments and a variable.
var echo = child.Role{Name: "echo", Run: func(parent child.Link) error {
	text, err := child.Receive[string](context.Background(), parent, 0)
	if err != nil {
		return err
	}
	return child.Send(parent, append(os.Args[1:], text, os.Getenv("WRAPPED")))
}}

func TestMain(m *testing.M) {
	child.Main(echo)
	m.Run()
}

func start(ctx context.Context, t *testing.T, spec child.Spec) *child.Process {
	p, err := child.Start(ctx, spec)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

func TestAMessageOutlivesTheChildThatSentIt(t *testing.T) {
	p := start(t.Context(), t, child.Spec{Role: echo, Args: []string{"-a b"}, Wrapper: []string{"env", "WRAPPED=yes"}})
	require.NoError(t, child.Send(p.Link, "two\nlines"))
	require.NoError(t, p.Wait())
	answer, err := child.Receive[[]string](t.Context(), p.Link, 0)
	require.NoError(t, err)
	assert.Equal(t, []string{"-a b", "two\nlines", "yes"}, answer)
	_, err = child.Receive[[]string](t.Context(), p.Link, 0)
	assert.ErrorIs(t, err, child.ErrClosed)
}

func TestASilentChildTimesOutAndEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	p := start(ctx, t, child.Spec{Role: echo})
	_, err := child.Receive[string](ctx, p.Link, time.Millisecond)
	require.EqualError(t, err, "gave no answer within 1ms")
	cancel()
	require.Error(t, p.Wait())
	assert.Equal(t, "signal: killed", p.State().String())
}

func TestARoleThatMainWasNotGivenIsNamed(t *testing.T) {
	var output strings.Builder
	p := start(t.Context(), t, child.Spec{Role: child.Role{Name: "other"}, Output: &output})
	require.EqualError(t, p.Wait(), "exit status 1")
	assert.Regexp(t, `child process "other": .* has no such role`, output.String())
}

func TestAChildStartedByHandSaysWhatItLacks(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), os.Args[0], "--as-child", echo.Name).CombinedOutput()
	require.EqualError(t, err, "exit status 1")
	assert.Contains(t, string(output), "it has no link to a parent")
}
