package verbs

import (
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
	library, err := harness.BuildPlainLibrary()
	if err != nil {
		return err
	}
	old, err := harness.OldRdmaCore()
	err = errors.Join(
		err,
		run(root, "go", "test", "-c", "-o", product("tests"), "./test/verbs"),
		run(root, "cp", "--remove-destination", library, product("weft.so")),
		run(root, "go", "build", "-o", product("weft"), "./cmd/weft"),
		os.Setenv(oldVariable, old),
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
	if old == "" {
		guest = append(guest, "-test.skip=OldRdmaCore")
	}
	for _, argument := range os.Args[1:] {
		if regexp.MustCompile(`^-(faults|every-case|test\.(run|skip|v|count|list|bench|benchtime))(=|$)`).MatchString(argument) {
			guest = append(guest, argument)
		}
	}
	return run(empty, guest...)
}

func run(directory string, arguments ...string) error {
	command := exec.Command(arguments[0], arguments[1:]...)
	command.Dir, command.Stdout, command.Stderr = directory, os.Stdout, os.Stderr
	if err := command.Run(); err != nil {
		return fmt.Errorf("%s: %w", strings.Join(arguments, " "), err)
	}
	return nil
}
