package preflight

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
)

const (
	envHostID           = "NCCL_HOSTID"
	envOutOfBand        = "NCCL_OOB_NET_ENABLE"
	envOutOfBandDevices = "NCCL_OOB_NET_IFNAME"
	// maxOutOfBandEntries is NCCL's own limit.
	maxOutOfBandEntries = 16
	// smallestBuffer is far below any size that people choose, and above any that they write with a unit.
	smallestBuffer = 1025
	// asDefault is NCCL's spelling of a size that is not set.
	asDefault = -2
)

var (
	bufferName = regexp.MustCompile(`^NCCL_(\w+_)?(BUFFSIZE|CHUNKSIZE)$`)
	sizeName   = regexp.MustCompile(`(SIZE|BYTES|THRESHOLD|BUF)$`)
	switchName = regexp.MustCompile(`_(ENABLE|DISABLE)$`)
)

// checkNumbers covers the variables that weft does not read itself.
func (j Job) checkNumbers() (notices []advice.Notice) {
	declared := config.Declared()
	for _, name := range j.Env.Names() {
		raw := j.Env[name].Value
		if raw == "" || !strings.HasPrefix(name, "NCCL_") && !strings.HasPrefix(name, "RCCL_") ||
			slices.ContainsFunc(declared, func(s config.Setting) bool { return s.Name == name }) {
			continue
		}
		read := config.NumberAsNCCL(j.Env.Lookup, name, 0)
		text := fmt.Sprintf("%s: NCCL takes only a bare number, and reads this as %d", j.shown(name), read)
		switch meant, isNumber := meantNumber(name, raw); {
		case bufferName.MatchString(name) && read > math.MaxInt32:
			notices = append(notices, advice.Notice{Kind: advice.Value, Text: j.shown(name) + " overflows the 31 bits that NCCL has for it", Cure: advice.Unset(name)})
		case bufferName.MatchString(name) && read != asDefault && read < smallestBuffer:
			cure := advice.Unset(name)
			if isNumber && meant >= smallestBuffer {
				cure = advice.Write(name, strconv.Itoa(meant))
			}
			notices = append(notices, advice.Notice{Kind: advice.Value, Text: text + " bytes, too few to run on", Cure: cure})
		case isNumber && meant != read:
			notices = append(notices, advice.Notice{Kind: advice.Risk, Text: text, Cure: advice.Write(name, strconv.Itoa(meant))})
		}
	}
	return notices
}

// meantNumber goes by the name, since NCCL has too many variables to list.
func meantNumber(name, raw string) (meant int, isNumber bool) {
	switch {
	case sizeName.MatchString(name):
		return config.ParseBytes(raw)
	case switchName.MatchString(name):
		return config.ParseSwitchNumber(raw)
	}
	meant, err := strconv.Atoi(config.Clean(raw))
	return meant, err == nil && config.HasStrayText(raw)
}

// checkHostID finds an id that no shell has filled in.
func (j Job) checkHostID() []advice.Notice {
	if id, isSet := j.Env.Lookup(envHostID); !isSet || config.Clean(id) != "" && !strings.ContainsAny(id, "$`") {
		return nil
	}
	return []advice.Notice{{
		Kind: advice.Value, Cure: advice.Unset(envHostID),
		Text: j.shown(envHostID) + " is the same on every host, so NCCL will take all hosts for one and fail on a duplicate GPU",
	}}
}

// checkOutOfBand is for a job whose bootstrap goes over one of weft's devices.
func (j Job) checkOutOfBand() []advice.Notice {
	raw := j.Env[envOutOfBandDevices].Value
	matches := config.MatchAsNCCL(raw, maxOutOfBandEntries)
	if raw == "" || len(j.Devices) == 0 || config.NumberAsNCCL(j.Env.Lookup, envOutOfBand, 0) == 0 ||
		slices.ContainsFunc(j.Devices, func(d Device) bool { return matches(d.Name, d.Port) }) {
		return nil
	}
	var names []string
	for _, device := range j.Devices {
		names = append(names, device.Name)
	}
	filter, _, _ := config.ParseNameFilter(raw) // a malformed one is near them all
	return []advice.Notice{{
		Kind: advice.Value, Cure: advice.Set(envOutOfBandDevices, filter.Nearest(names, names, func(word string) string { return word }).String()),
		Text: fmt.Sprintf("%s matches none of weft's devices, %s, so NCCL will fail to start", j.shown(envOutOfBandDevices), strings.Join(names, " ")),
	}}
}
