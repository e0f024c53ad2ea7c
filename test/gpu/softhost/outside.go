package main

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// outsideTest is as much of a test as softnic uses. A failure ends the process.
type outsideTest struct {
	testing.TB
	folders []string
}

func (*outsideTest) Helper()                  {}
func (*outsideTest) Name() string             { return "softhost" }
func (*outsideTest) Context() context.Context { return context.Background() }
func (t *outsideTest) FailNow()               { t.exit(1) }

// Cleanup leaves memory and descriptors to the end of the process.
func (*outsideTest) Cleanup(func()) {}

func (*outsideTest) Errorf(format string, arguments ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", arguments...)
}

func (t *outsideTest) TempDir() string {
	folder, err := os.MkdirTemp("", "softhost-")
	require.NoError(t, err)
	t.folders = append(t.folders, folder)
	return folder
}

func (t *outsideTest) exit(status int) {
	for _, folder := range t.folders {
		_ = os.RemoveAll(folder) // they are temporary
	}
	os.Exit(status)
}
