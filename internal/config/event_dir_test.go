package config

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"weft/internal/advice"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func loadEventDir(t *testing.T, value string, others ...string) (string, []advice.Notice) {
	t.Helper()
	settings, warnings, err := Load(NewEnvironment(append(others, EnvEventDir+"="+value)).Lookup)
	require.NoError(t, err)
	return settings.EventDir, warnings
}

func TestTheEventDirectoryIsExpanded(t *testing.T) {
	host, err := os.Hostname()
	require.NoError(t, err)
	for value, want := range map[string]string{
		"~":                    "/home/al",
		"'~/events'":           "/home/al/events",
		"$HOME/e":              "/home/al/e",
		`"$HOME"/e`:            "/home/al/e",
		"/log/${JOB}_$JOB":     "/log/%h$HOME_%h$HOME",
		"/log/%h.%p/$UID":      fmt.Sprintf("/log/%s.%d/%d", strings.Split(host, ".")[0], os.Getpid(), os.Getuid()),
		"/share$/a~/100%/%%h%": "/share$/a~/100%/%h%",
	} {
		got, warnings := loadEventDir(t, value, "HOME=/home/al", "JOB=%h$HOME")
		assert.Equal(t, want, got)
		assert.Empty(t, warnings)
	}
}

func TestAPathThatCannotBeExpandedCostsOnlyTheLog(t *testing.T) {
	for value, problem := range map[string]string{
		"~/events":     "HOME is not set",
		"/log/$EMPTY/": "EMPTY is not set",
		"~al/events":   `but not "~al"`,
		"/log/%j":      `but not "%j"`,
		"/log/$(POD)":  `but not "$("`,
		"${A:-/log}":   `but not "${A:-/log}"`,
		"/log/${A":     `but not "${A"`,
	} {
		got, warnings := loadEventDir(t, value, "EMPTY=")
		assert.Empty(t, got)
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0].Error(), problem+", so events are not recorded")
	}
}

func TestTheCureForSuchAPathKeepsALog(t *testing.T) {
	for value, cure := range map[string]string{
		"/log/job-$JOB/%h": "Export JOB in the job, or set NCCL_WEFT_EVENT_DIR=/log/%h",
		"~/events":         "Export HOME in the job, or set NCCL_WEFT_EVENT_DIR=/var/tmp/weft",
		"/$JOB":            "Export JOB in the job, or set NCCL_WEFT_EVENT_DIR=/var/tmp/weft",
		"/log/weft/%j/":    "Set NCCL_WEFT_EVENT_DIR=/log/weft",
	} {
		_, warnings := loadEventDir(t, value)
		require.Len(t, warnings, 1)
		assert.Equal(t, cure, warnings[0].Cure.Spell(advice.Change.String))
	}
}
