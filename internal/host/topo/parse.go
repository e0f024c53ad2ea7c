package topo

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"weft/internal/config"
)

// Bounds on what is worth looking at, above what NCCL and RCCL take.
const (
	maxParsedDepth      = 32
	maxTopologyElements = 1 << 14
	maxGraphElements    = 1 << 16
)

var comment = regexp.MustCompile(`(?s)<!--(.*?)-->`)

// NewXMLDecoder reads XML as people write it.
func NewXMLDecoder(text string) *xml.Decoder {
	text = comment.ReplaceAllStringFunc(PlainPunctuation(text), func(whole string) string {
		return "<!--" + EscapeComment(whole[len("<!--"):len(whole)-len("-->")]) + " -->"
	})
	decoder := xml.NewDecoder(strings.NewReader(text))
	// The text is UTF-8 by now, whatever its declaration says.
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil }
	return decoder
}

// Parse reads a topology file, whether or not NCCL could.
func Parse(data []byte) (*Element, error) { return parse(data, "system", maxTopologyElements) }

// ParseGraphs is Parse for a graph file.
func ParseGraphs(data []byte) (*Element, error) { return parse(data, "graphs", maxGraphElements) }

// UnbalancedError is for tags that do not pair up, which NCCL's parser refuses too.
type UnbalancedError struct{ error }

func parse(data []byte, outermost string, maxElements int) (*Element, error) {
	decoder := NewXMLDecoder(Text(data))
	decoder.Strict = false // NCCL takes a bare & as text
	document := &Element{}
	open := []*Element{document}
	var comments []string
	for count := 0; ; {
		line, _ := decoder.InputPos()
		token, err := decoder.RawToken()
		if errors.Is(err, io.EOF) {
			return rootOf(open, outermost)
		} else if err != nil {
			return nil, errors.New(Printable(err.Error()))
		}
		inner := open[len(open)-1]
		switch token := token.(type) {
		case xml.Comment:
			comments = append(comments, string(token))
		case xml.StartElement:
			if count++; count > maxElements || len(open) > maxParsedDepth {
				return nil, fmt.Errorf("line %d: more than %d elements, or %d levels of them", line, maxElements, maxParsedDepth)
			}
			element := inner.Add(token.Name.Local)
			element.Line, element.Comments, comments = line, comments, nil
			for _, attr := range token.Attr {
				element.Attrs = append(element.Attrs, Attr{attr.Name.Local, attr.Value})
			}
			open = append(open, element)
		case xml.EndElement:
			if inner == document {
				return nil, UnbalancedError{fmt.Errorf("line %d: the end of %s closes nothing", line, config.Quote(token.Name.Local))}
			} else if inner.Name != token.Name.Local {
				return nil, UnbalancedError{fmt.Errorf("line %d: %s ends while %s of line %d is open",
					line, config.Quote(token.Name.Local), config.Quote(inner.Name), inner.Line)}
			}
			open = open[:len(open)-1]
		}
	}
}

func rootOf(open []*Element, name string) (*Element, error) {
	if inner := open[len(open)-1]; len(open) > 1 {
		return nil, UnbalancedError{fmt.Errorf("line %d: %s is never closed", inner.Line, config.Quote(inner.Name))}
	}
	switch outermost := open[0].Children; {
	case len(outermost) == 0:
		return nil, errors.New("it holds no XML element")
	case !strings.EqualFold(outermost[0].Name, name):
		return nil, fmt.Errorf(`its outermost element is %s, not %q`, config.Quote(outermost[0].Name), name)
	case len(outermost) > 1:
		return nil, fmt.Errorf("line %d: %s follows the end of %s", outermost[1].Line, config.Quote(outermost[1].Name), name)
	default:
		return outermost[0], nil
	}
}

// EscapeComment separates the double dashes that XML forbids in a comment.
func EscapeComment(comment string) string {
	for strings.Contains(comment, "--") {
		comment = strings.ReplaceAll(comment, "--", "- -")
	}
	return comment
}
