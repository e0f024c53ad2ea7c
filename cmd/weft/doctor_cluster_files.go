package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/tool/cluster"
	"weft/internal/tool/cluster/page"
)

// checkFiles changes none, as an empty list of bad hosts would pass for a result.
func (f *clusterFlags) checkFiles() error {
	if f.html != "" && filepath.Clean(f.html) == filepath.Clean(f.badHosts) {
		return errors.New("--html and --bad-hosts name the same file")
	}
	for _, file := range [][2]string{{"bad-hosts", f.badHosts}, {"html", f.html}} {
		if file[1] == "" {
			continue
		}
		if err := mayWrite(file[1]); err != nil {
			return fmt.Errorf("--%s: cannot write %s: %w", file[0], config.Quote(file[1]), err)
		}
	}
	return nil
}

func mayWrite(path string) error {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return unix.Access(filepath.Dir(path), unix.W_OK)
	case err != nil:
		return errors.Unwrap(err)
	case info.IsDir():
		return unix.EISDIR
	}
	return unix.Access(path, unix.W_OK)
}

func (f *clusterFlags) writeFiles(report cluster.Report) (err error) {
	if f.badHosts != "" {
		list := strings.TrimPrefix(strings.Join(report.BadHosts, ",")+"\n", "\n")
		if failure := os.WriteFile(f.badHosts, []byte(list), 0o666); failure != nil {
			err = fmt.Errorf("--bad-hosts: %w", failure)
		}
	}
	if f.html != "" {
		var html bytes.Buffer
		if failure := errors.Join(page.Write(&html, report), os.WriteFile(f.html, html.Bytes(), 0o666)); failure != nil {
			err = errors.Join(err, fmt.Errorf("--html: %w", failure))
		}
	}
	return err
}
