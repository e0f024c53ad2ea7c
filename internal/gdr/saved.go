package gdr

import (
	"bytes"
	"compress/gzip"
	"slices"
	"strings"

	"weft/internal/host/sysroot"
)

// Paths lists, as patterns, the small files that a result rests on.
func Paths() []string {
	return slices.Concat(
		[]string{pciDevices + "/*/vendor", pciDevices + "/*/class", "/sys/module/*", kernelRelease, biosVersion, numaBalancing},
		driverFiles[NVIDIA], driverFiles[AMD], nvidiaPeerModules, amdPeerModules)
}

// Excerpts returns, by path, stand-ins for the large files that a result rests
// on. They give the same answers, and hold no kernel address.
func Excerpts(root sysroot.Root) map[string][]byte {
	excerpts := map[string][]byte{}
	switch hasFunction(root, peerSymbol) {
	case Yes:
		excerpts[kallsyms] = []byte("0 T " + peerSymbol + "\n")
	case No:
		excerpts[kallsyms] = []byte("0 T _stext\n")
	}
	options, path := kernelOptions(root, peerToPeer, moveNotify)
	if path == "" {
		return excerpts
	}
	text := "# Two CONFIG_ options of the kernel\n"
	for _, name := range []string{peerToPeer, moveNotify} {
		text += map[Answer]string{Yes: name + "=y\n", No: name + "=n\n"}[options[name]]
	}
	if excerpts[path] = []byte(text); strings.HasSuffix(path, ".gz") {
		excerpts[path] = compressed(text)
	}
	return excerpts
}

func compressed(text string) []byte {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write([]byte(text)) // a buffer takes everything
	_ = packer.Close()
	return packed.Bytes()
}
