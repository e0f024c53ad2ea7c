package preflight

// What topology files and graph files have in common.

import (
	"errors"
	"fmt"
	"io/fs"

	"weft/internal/config"
	"weft/internal/host/topo"
)

const failsToStart = ", so NCCL will fail to start"

// read leaves the file's name out of an error.
func (j Job) read(name string) ([]byte, error) {
	data, err := j.ReadFile(name)
	if inFile, named := errors.AsType[*fs.PathError](err); named {
		return nil, inFile.Err
	}
	return data, err
}

func syntaxFault(data []byte) string {
	if flaws := topo.CheckSyntax(data); len(flaws) > 0 {
		return fmt.Sprintf("line %d: %v", flaws[0].Line, flaws[0])
	}
	return ""
}

func versionFault(file *topo.Element, wanted string) string {
	if version := file.Get("version"); version != wanted {
		return "its version is " + config.Quote(version) + ", not " + wanted
	}
	return ""
}
