package survey

// The snapshots of one job are much alike, so each is compressed against the first.

import (
	"bytes"
	"cmp"
	"compress/flate"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"weft/internal/monitor"
)

const (
	maxDictionary = 8 << 10
	// maxUnpacked bounds the JSON of a whole job.
	maxUnpacked = 512 << 20
)

func dictionaryOf(s monitor.Snapshot) string {
	text, _ := json.Marshal(s) // plain structs always marshal
	return strings.ToValidUTF8(string(text[:min(len(text), maxDictionary)]), "")
}

// pack makes one part of some snapshots.
func pack(dictionary string, snapshots []monitor.Snapshot) []byte {
	var packed bytes.Buffer
	writer, _ := flate.NewWriterDict(&packed, flate.DefaultCompression, []byte(dictionary)) // it fails only for a bad level
	_ = json.NewEncoder(writer).Encode(snapshots)                                           // as above, and a buffer takes all
	_ = writer.Close()
	return asPart(packed.Bytes())
}

// unpack leaves out what it cannot read, so that those ranks are unknown.
func unpack(dictionary string, parts []byte) (all []monitor.Snapshot) {
	left := io.LimitedReader{N: maxUnpacked}
	for {
		part, rest, err := cutPart(parts)
		if parts = rest; err != nil {
			return merge(all)
		}
		var some []monitor.Snapshot
		left.R = flate.NewReaderDict(bytes.NewReader(part), []byte(dictionary))
		if json.NewDecoder(&left).Decode(&some) != nil {
			continue
		}
		for _, s := range some {
			if s.Clean() == nil {
				all = append(all, s)
			}
		}
	}
}

// surestFirst orders what is said of one process. Only its own host can see that it is stopped.
var surestFirst = []monitor.State{monitor.Running, monitor.Exited, monitor.Stopped, monitor.Died, monitor.Silent}

// merge keeps one snapshot of each copy of the library.
func merge(all []monitor.Snapshot) []monitor.Snapshot {
	slices.SortStableFunc(all, func(a, b monitor.Snapshot) int {
		return cmp.Or(a.Process.Compare(b.Process), cmp.Compare(a.Copy, b.Copy),
			cmp.Compare(slices.Index(surestFirst, a.State), slices.Index(surestFirst, b.State)), cmp.Compare(len(b.Communicators), len(a.Communicators)))
	})
	return slices.CompactFunc(all, func(a, b monitor.Snapshot) bool { return a.Process == b.Process && a.Copy == b.Copy })
}
