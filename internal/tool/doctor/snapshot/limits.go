package snapshot

import (
	"archive/tar"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"weft/internal/bounded"
	"weft/internal/host/sysroot"
)

// A snapshot comes from a stranger's bug report. A host with 256 RDMA functions stays well within these.
const (
	maxPacked   bounded.Limit = 64 << 20
	maxUnpacked bounded.Limit = 256 << 20
	// maxEntries counts an archive's files, links and folders, and apart from that the names in a tree's lists.
	maxEntries = 400_000
	maxDepth   = 40
	// maxDevices bounds each list of devices, since some checks compare every pair.
	maxDevices = 8192
)

// checkArchive reads it through before anything is written, so that a refusal is quick.
func checkArchive(packed []byte) error {
	var size bounded.Limit // apart from what is read: a sparse entry grows
	entries, folders := 0, map[string]bool{".": true}
	return eachEntry(packed, func(header *tar.Header, _ io.Reader) error {
		name := path.Clean(header.Name)
		switch size += bounded.Limit(header.Size); {
		case !filepath.IsLocal(name):
			return fmt.Errorf("the entry %.80q lies outside it", header.Name)
		case strings.Count(name, "/") > maxDepth:
			return fmt.Errorf("the entry %.80q lies too deep", header.Name)
		case header.Size > int64(sysroot.MaxFile):
			return fmt.Errorf("the entry %.80q is larger than %v", header.Name, sysroot.MaxFile)
		case size > maxUnpacked:
			return fmt.Errorf("it unpacks to more than %v", maxUnpacked)
		case header.Typeflag == tar.TypeDir:
			folders[name] = true
		case header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeSymlink:
			return fmt.Errorf("the entry %.80q is not a file, a folder or a symbolic link", header.Name)
		}
		for folder := path.Dir(name); !folders[folder]; folder = path.Dir(folder) {
			folders[folder] = true // one that no entry names is made all the same
			entries++
		}
		if entries++; entries > maxEntries {
			return fmt.Errorf("it has more than %d entries", maxEntries)
		}
		return nil
	})
}

// lists are the folders that weft reads name by name. Links can make a small tree show them many times over.
var lists = []string{
	"/sys/class/infiniband/*/ports/*/gids/*", "/sys/class/infiniband/*/ports/*/pkeys/*", "/sys/class/infiniband/*/device/net/*",
	"/sys/class/infiniband_verbs/*", "/sys/class/net/*", "/sys/bus/pci/devices/*/drm/*", "/sys/devices/system/node/*",
	"/sys/kernel/pci_switch_link/virtual_switch_links/*/*",
}

func checkTree(root sysroot.Root) error {
	left := maxEntries
	for _, list := range lists {
		folder, rest, _ := strings.Cut(list, "/*")
		if len(root.List(folder)) > maxDevices {
			return fmt.Errorf("%s has more than %d entries", folder, maxDevices)
		}
		if !countNames(root, folder, rest, &left) {
			return fmt.Errorf("it has more than %d entries under /sys", maxEntries)
		}
	}
	return nil
}

// countNames takes those in a folder, and those that the rest of the pattern matches under each, from what is left.
func countNames(root sysroot.Root, folder, rest string, left *int) (fits bool) {
	names := root.List(folder)
	if *left -= len(names); *left < 0 || len(names) == sysroot.MaxNames {
		return false
	}
	inner, deeper, goesOn := strings.Cut(rest, "/*")
	for _, name := range names {
		if goesOn && !countNames(root, folder+"/"+name+inner, deeper, left) {
			return false
		}
	}
	return true
}
