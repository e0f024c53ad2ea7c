package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTopAndMetricsNameBadArguments(t *testing.T) {
	for problem, args := range map[string][]string{
		"the least is 100ms":          {"top", "--interval=0"},
		"is negative":                 {"top", "--min-wait=-1s"},
		"no such file":                {"top", t.TempDir() + "/node01.json"},
		"it is empty":                 {"top", "/dev/null"},
		`unexpected argument "9478"`:  {"metrics", "9478"},
		`cannot listen on "anywhere"`: {"metrics", "--listen", "anywhere"},
	} {
		_, err := runInProcess(args...)
		assert.ErrorContains(t, err, problem)
	}
}
