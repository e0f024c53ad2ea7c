package verbs

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"weft/test/internal/harness"
)

const (
	oldRelease = "28.9"

	clearRules = "nft flush ruleset"

	// The host tells the guest where it has put these.
	productsVariable = "WEFT_TEST_PRODUCTS"
	oldVariable      = "WEFT_TEST_OLD_RDMA_CORE"
)

func TestMain(m *testing.M) {
	harness.RunChild(m)
	if os.Getenv("RXE_VM_RAILS") != "" {
		os.Exit(m.Run())
	}
	if err := runInGuest(); err != nil {
		fmt.Println("FAIL:", err)
		os.Exit(1)
	}
}

func product(name string) string { return filepath.Join(os.Getenv(productsVariable), name) }

// runInGuest builds all that the tests need and runs them there. They are built
// again without the race detector, which is too slow under emulation.
func runInGuest() error {
	root, err := filepath.Abs("../..")
	if err != nil {
		return err
	}
	products := filepath.Join(root, "build/test/verbs")
	if err := errors.Join(os.Setenv(productsVariable, products), os.MkdirAll(products, 0o755)); err != nil {
		return err
	}
	err = errors.Join(
		run(root, nil, "go", "test", "-c", "-o", product("tests"), "./test/verbs"),
		run(root, nil, "go", "build", "-buildmode=c-shared", "-o", product("weft.so"), "./exports"),
		run(root, nil, "gcc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", product("double.so"), "test/verbs/testdata/double.c", "-ldl"),
		run(root, nil, "gcc", "-shared", "-fPIC", "-Wl,-soname,libamdhip64.so", "-o", product("libamdhip64.so"), "internal/gdr/gpu/testdata/runtime.c"),
		buildWithOldHeaders(root),
	)
	if err != nil {
		return err
	}
	// The guest caches the host's files, except those under its working directory.
	empty, err := os.MkdirTemp("", "weft-guest")
	if err != nil {
		return err
	}
	defer os.RemoveAll(empty)
	flag.Parse()
	const secondsPerFault = 15
	timeout := strconv.Itoa(1100 + secondsPerFault**harness.FaultCount)
	guest := []string{filepath.Join(root, "scripts/rxe-vm"), "--timeout", timeout, "--", product("tests")}
	if os.Getenv(oldVariable) == "" {
		guest = append(guest, "-test.skip=OldRdmaCore")
	}
	for _, argument := range os.Args[1:] {
		if regexp.MustCompile(`^-(faults|test\.(run|skip|v|count|list|bench|benchtime))(=|$)`).MatchString(argument) {
			guest = append(guest, argument)
		}
	}
	return run(empty, nil, guest...)
}

// buildWithOldHeaders builds the plugin against a verbs.h that has no relaxed
// ordering, ECE or dma-buf.
func buildWithOldHeaders(root string) error {
	fetch := exec.Command(filepath.Join(root, "scripts/conda-package"), "rdma-core", oldRelease)
	fetch.Stderr = os.Stderr
	output, err := fetch.Output()
	if err != nil && os.Getenv("CI") != "true" {
		fmt.Println("weft: LEFT OUT the tests of rdma-core", oldRelease)
		return nil
	}
	prefix, include := strings.TrimSpace(string(output)), product("include")
	if err := errors.Join(err, os.Setenv(oldVariable, prefix), os.RemoveAll(include)); err != nil {
		return err
	}
	for _, folder := range []string{"infiniband", "rdma"} {
		if err := copyHeaders(filepath.Join(prefix, "include", folder), filepath.Join(include, folder)); err != nil {
			return err
		}
	}
	return run(root, []string{"CGO_CPPFLAGS=-I" + include}, "go", "build", "-buildmode=c-shared", "-o", product("weft-old-headers.so"), "./exports")
}

func copyHeaders(from, to string) error {
	paths, _ := filepath.Glob(from + "/*.h") // the pattern is well-formed
	if len(paths) == 0 {
		return fmt.Errorf("%s has no headers", from)
	}
	if err := os.MkdirAll(to, 0o755); err != nil {
		return err
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		text = regexp.MustCompile(`(?m)^.*ACCESS_RELAXED_ORDERING.*\n`).ReplaceAll(text, nil)
		if bytes.Contains(text, []byte("ibv_set_ece")) || bytes.Contains(text, []byte("ibv_reg_dmabuf_mr")) {
			return fmt.Errorf("%s is not old enough", path)
		}
		if err := os.WriteFile(filepath.Join(to, filepath.Base(path)), text, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func run(directory string, env []string, arguments ...string) error {
	command := exec.Command(arguments[0], arguments[1:]...)
	command.Dir, command.Env, command.Stdout, command.Stderr = directory, append(os.Environ(), env...), os.Stdout, os.Stderr
	if err := command.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(arguments, " "), err)
	}
	return nil
}
