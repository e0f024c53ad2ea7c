package top

// The output of many hosts reaches weft top with prefixes, banners and broken lines in it.

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
)

const (
	// maxReport bounds a line, and all the reports that are unfinished at one time.
	maxReport = 256 << 20
	// maxNoise bounds the other text of one input, so that a wrong file is given up soon.
	maxNoise  = 16 << 20
	maxPrefix = 400
	// pdshLine is a little less than pdsh keeps of a longer line.
	pdshLine = 127 << 10
)

var (
	// linePrefix is that of srun or pdsh, of MPICH or kubectl, or of torchrun.
	linePrefix = regexp.MustCompile(`^(?:(?:P\d+)? *[\w.@-]+: |\[[^\]"{]+\][ :])`)
	// Open MPI's tag starts each block that it reads, and so may be within a line. A time may come before it.
	openMPITag    = regexp.MustCompile(`(?:\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4})?(\[[^\[\]"{]+,\d+\]<std(?:out|err)>:)`)
	openMPITagEnd = []byte("]<std")
	// These cannot be inside a report, where a string's quotes are escaped.
	reportStart, pieceStart = []byte(`{"findings":`), []byte(`{"piece":`)
)

// mixed finds the JSON objects in the lines of many writers.
type mixed struct {
	// found gets each object. It may pass the text of a piece back to add.
	found func(object []byte)

	open map[string]*object // by writer
	held int                // bytes in open

	cutShort   int
	prefix     string // one that came before an object
	noiseLines int
	noiseBytes int
	noise      string // the first such line
	// lostStart says that one was the end of a long report.
	lostStart bool
}

func (m *mixed) read(from io.Reader) error {
	m.open = map[string]*object{}
	defer func() { m.cutShort += len(m.open) }()
	// A Scanner would search a long line from its start after each read.
	lines := bufio.NewReaderSize(from, 64<<10)
	for line := []byte(nil); ; {
		part, more, err := lines.ReadLine()
		if line = append(line, part...); !more {
			m.addLine(line)
			line = line[:0]
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case m.held+len(line) > maxReport:
			return errTooLarge
		case m.noiseBytes > maxNoise || len(line) > maxNoise && m.held == 0 && !bytes.Contains(line[:maxPrefix], []byte("{")):
			return fmt.Errorf("over %d MiB of it is no report", maxNoise>>20)
		}
	}
}

var errTooLarge = fmt.Errorf("it has a report of over %d MiB", maxReport>>20)

func (m *mixed) addLine(line []byte) {
	if len(line) == 0 {
		m.noiseBytes++
		return
	}
	if bytes.Contains(line, openMPITagEnd) {
		// A warning in a report may quote a tag, but then the line does not start with one.
		if tags := openMPITag.FindAllSubmatchIndex(line, -1); len(tags) > 0 && tags[0][0] == 0 {
			for i, tag := range tags {
				end := len(line)
				if i+1 < len(tags) {
					end = tags[i+1][0]
				}
				m.addPrefixed(line[tag[2]:tag[3]], line[tag[1]:end])
			}
			return
		}
	}
	prefix := linePrefix.Find(line[:min(len(line), maxPrefix)])
	m.addPrefixed(prefix, line[len(prefix):])
}

func (m *mixed) addPrefixed(prefix, text []byte) {
	if m.add(string(prefix), text) {
		m.prefix = cmp.Or(m.prefix, string(prefix))
	}
}

// add takes one writer's text, and reports whether any of it belongs to an object.
func (m *mixed) add(writer string, text []byte) (used bool) {
	for len(text) > 0 {
		start := startOfOwn(text)
		o := m.open[writer]
		if o == nil {
			if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
				start = bytes.IndexByte(text, '{')
			}
			if m.skip(writer, text[:start]); start == len(text) {
				break
			}
			o, text = &object{}, text[start:]
			m.open[writer], start = o, 1+startOfOwn(text[1:])
		}
		taken, whole := o.take(text[:start])
		text, m.held, used = text[taken:], m.held+taken, true
		switch {
		case whole:
			m.drop(writer)
			m.found(o.text)
		case len(text) > 0: // the next report begins
			m.drop(writer)
			m.cutShort++
		}
	}
	return used
}

// startOfOwn is where weft top began to write a line, or the length of text.
func startOfOwn(text []byte) int {
	for at := 0; ; at++ {
		next := bytes.IndexByte(text[at:], '{')
		if next < 0 {
			return len(text)
		}
		if at += next; bytes.HasPrefix(text[at:], reportStart) || bytes.HasPrefix(text[at:], pieceStart) {
			return at
		}
	}
}

func (m *mixed) drop(writer string) {
	if o := m.open[writer]; o != nil {
		m.held -= len(o.text)
		delete(m.open, writer)
	}
}

func (m *mixed) skip(writer string, text []byte) {
	if m.noiseBytes += len(text); len(bytes.TrimSpace(text)) == 0 {
		return
	}
	m.noiseBytes += len(writer) + 1
	m.lostStart = m.lostStart || len(text) > pdshLine && bytes.Contains(text, []byte(`"process":{`))
	if m.noiseLines++; m.noise == "" {
		m.noise = writer + string(text[:min(len(text), maxPrefix)])
	}
}

// object is the beginning of a JSON object.
type object struct {
	text              []byte
	depth             int
	inString, escaped bool
}

// take adds text, up to the object's end.
func (o *object) take(text []byte) (taken int, whole bool) {
	for ; taken < len(text) && !whole; taken++ {
		switch c := text[taken]; {
		case o.escaped:
			o.escaped = false
		case c == '"':
			o.inString = !o.inString
		case o.inString:
			o.escaped = c == '\\'
		case c == '{':
			o.depth++
		case c == '}':
			o.depth--
			whole = o.depth == 0
		}
	}
	o.text = append(o.text, text[:taken]...)
	return taken, whole
}
