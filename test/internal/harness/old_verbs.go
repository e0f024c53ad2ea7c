package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// OldRdmaCoreRelease has neither ECE nor dma-buf.
const OldRdmaCoreRelease = "28.9"

// OldRdmaCore installs that release, and returns its prefix. Outside CI, a failure is only printed, and the prefix is then empty.
func OldRdmaCore() (prefix string, err error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	fetch := exec.Command(filepath.Join(root, "scripts/conda-package"), "rdma-core", OldRdmaCoreRelease)
	fetch.Stderr = os.Stderr
	output, err := fetch.Output()
	if err != nil && os.Getenv("CI") != "true" {
		fmt.Println("weft: LEFT OUT the tests of rdma-core", OldRdmaCoreRelease)
		return "", nil
	}
	return strings.TrimSpace(string(output)), err
}
