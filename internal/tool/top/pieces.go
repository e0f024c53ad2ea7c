package top

// srun passes on a task's output in parts of 1024 bytes, and mixes the parts of all tasks. Only shorter
// lines stay whole. So a report that goes straight to a launcher is cut into lines that name their report.

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/host/sysroot"
)

const (
	longestLine = 1000
	// pieceText leaves room for every byte to need a backslash.
	pieceText = 460
)

// piece is a part of a report's JSON.
type piece struct {
	Report string `json:"piece"`
	Number int    `json:"n"` // from 0
	Text   string `json:"text"`
}

// SharesOutput reports whether out leads straight to a launcher, which mixes it with the output of other tasks.
func SharesOutput(out io.Writer, env config.Lookup) bool {
	file, isFile := out.(*os.File)
	if !isFile {
		return false
	}
	info, err := file.Stat()
	if err != nil || info.Mode().IsRegular() {
		return false
	}
	number := func(name string) int {
		raw, _ := env(name)
		n, _ := strconv.Atoi(raw) // zero stands for unset
		return n
	}
	// The task may be a wrapper. If that reads the report itself, it has made another pipe.
	if tasks, err := os.Stat(fmt.Sprintf("/proc/%d/fd/1", number("SLURM_TASK_PID"))); err == nil && os.SameFile(info, tasks) && number("SLURM_STEP_NUM_TASKS") > 1 {
		return true
	}
	mpi := []string{"mpirun", "mpiexec", "orterun", "orted", "prterun", "prte", "prted", "hydra_pmi_proxy"}
	parent, _, _ := strings.Cut(sysroot.Live.Text(fmt.Sprintf("/proc/%d/comm", os.Getppid())), ".")
	return max(number("OMPI_COMM_WORLD_SIZE"), number("PMI_SIZE")) > 1 && slices.Contains(mpi, parent)
}

// WriteJSON writes a value as one line.
func WriteJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// WritePieces writes the report in lines that a launcher keeps whole.
func (r Report) WritePieces(out io.Writer) error {
	var whole bytes.Buffer
	if err := WriteJSON(&whole, r); err != nil {
		return err
	}
	if whole.Len() <= longestLine {
		_, err := whole.WriteTo(out)
		return err
	}
	for p, rest := (piece{Report: rand.Text()[:10]}), strings.TrimSpace(whole.String()); rest != ""; p.Number++ {
		p.Text = strings.ToValidUTF8(rest[:min(len(rest), pieceText)], "")
		if err := WriteJSON(out, p); err != nil {
			return err
		}
		rest = rest[len(p.Text):]
	}
	return nil
}
