package gdr

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"strings"

	"weft/internal/bounded"
	"weft/internal/host/sysroot"
)

const (
	kallsyms      = "/proc/kallsyms"
	kernelRelease = "/proc/sys/kernel/osrelease"
	// maxKernelFile bounds the kernel's symbols, and its configuration when unpacked.
	maxKernelFile bounded.Limit = 64 << 20
)

// hasFunction looks for a whole name among the kernel's functions. Addresses
// are of no account: they all read 0 without privilege.
func hasFunction(root sysroot.Root, name string) Answer {
	answer, wanted := Unknown, []byte(name)
	err := eachLine(root, kallsyms, func(line []byte) bool {
		answer = No
		if !bytes.Contains(line, wanted) {
			return true
		}
		fields := strings.Fields(string(line)) // address, type, name, [module]
		if len(fields) >= 3 && fields[2] == name && strings.EqualFold(fields[1], "t") {
			answer = Yes
		}
		return answer != Yes
	})
	if err != nil {
		return Unknown
	}
	return answer
}

func kernelConfigs(root sysroot.Root) []string {
	release := root.Text(kernelRelease)
	return []string{
		"/proc/config.gz",
		"/boot/config-" + release,
		"/lib/modules/" + release + "/config",
		"/lib/modules/" + release + "/build/.config",
		"/usr/lib/modules/" + release + "/config",
		"/usr/src/linux-headers-" + release + "/.config",
	}
}

// kernelOptions reads the first copy of the running kernel's configuration that
// has any content. An option that it does not mention is Unknown.
func kernelOptions(root sysroot.Root, names ...string) (options map[string]Answer, path string) {
	for _, path := range kernelConfigs(root) {
		options, filled := map[string]Answer{}, false
		err := eachLine(root, path, func(line []byte) bool {
			filled = filled || bytes.Contains(line, []byte("CONFIG_"))
			for _, name := range names {
				switch string(line) {
				case name + "=y":
					options[name] = Yes
				case "# " + name + " is not set", name + "=n":
					options[name] = No
				}
			}
			return true
		})
		if err == nil && filled {
			return options, path
		}
	}
	return nil, ""
}

// eachLine visits a file's lines until visit returns false.
func eachLine(root sysroot.Root, path string, visit func(line []byte) bool) error {
	if info, err := root.Stat(path); err == nil && !info.Mode().IsRegular() {
		return bounded.ErrNotRegular
	}
	file, err := root.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	content := maxKernelFile.Reader(file)
	if strings.HasSuffix(path, ".gz") {
		if content, err = gzip.NewReader(content); err != nil {
			return err
		}
		content = maxKernelFile.Reader(content)
	}
	lines := bufio.NewScanner(content)
	for lines.Scan() {
		if !visit(lines.Bytes()) {
			break
		}
	}
	return lines.Err()
}
