package config

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// NCCL reads numbers and switches as C's strtoll does in base 0: it stops at
// the first character that does not fit, and takes text without a number as 0.

const anyInteger = math.MaxInt32

// words gives the numbers that people spell out.
type words map[string]int

func withSwitchWords(others words) words {
	all := words{"true": 1, "yes": 1, "on": 1, "false": 0, "no": 0, "off": 0}
	maps.Copy(all, others)
	return all
}

type integer struct {
	value int
	rest  string // what followed the digits
}

var (
	cInteger      = regexp.MustCompile(`^\s*([-+]?(?:0[xX][[:xdigit:]]+|0[0-7]*|[1-9]\d*))`)
	paddedDecimal = regexp.MustCompile(`^0\d*[89]\d*$`)
)

func leadingInteger(text string) (n integer, found bool) {
	match := cInteger.FindStringSubmatch(text)
	if match == nil {
		return integer{}, false
	}
	value, _ := strconv.ParseInt(match[1], 0, 64) // saturates, which the range check catches
	return integer{value: int(value), rest: strings.TrimSpace(text[len(match[0]):])}, true
}

// NumberAsNCCL returns what NCCL itself makes of a variable, whatever was meant.
func NumberAsNCCL(env Lookup, name string, unset int) int {
	raw, _ := env(name)
	if raw == "" {
		return unset
	}
	n, _ := leadingInteger(raw)
	return n.value
}

var unitShifts = map[string]int{"k": 10, "kb": 10, "kib": 10, "m": 20, "mb": 20, "mib": 20}

// ParseBytes reads a size as it was meant, with any unit.
func ParseBytes(raw string) (size int, valid bool) {
	n, _, err := parseInteger(raw, nil, 0, anyInteger)
	shift, scaled := unitShifts[n.rest]
	return n.value << shift, err == nil && (scaled || n.rest == "")
}

// ParseSwitchNumber reads a number as it was meant, also from words such as true.
func ParseSwitchNumber(raw string) (number int, valid bool) {
	n, _, err := parseInteger(raw, withSwitchWords(nil), -anyInteger, anyInteger)
	return n.value, err == nil
}

// parseInteger reads a number as it was meant, and says where NCCL would differ.
func parseInteger(raw string, spelt words, low, high int) (integer, stored, error) {
	text := keyword(raw)
	if paddedDecimal.MatchString(text) { // cannot be meant as octal
		text = strings.TrimLeft(text, "0")
	}
	n, found := leadingInteger(text)
	if !found {
		n.value, found = spelt[text]
	}
	switch {
	case !found:
		return integer{}, stored{}, errors.New("not a number")
	case n.value < low || n.value > high:
		return integer{}, stored{}, errors.New("out of range")
	}
	got := stored{spelling: strconv.Itoa(n.value)}
	if stock, _ := leadingInteger(raw); stock.value != n.value {
		got.mismatch = fmt.Sprintf("NCCL itself takes only a bare number, and reads this as %d", stock.value)
	}
	if n.rest != "" {
		got.caution = fmt.Sprintf("only the leading %d counts, not %s", n.value, Quote(n.rest))
	}
	return n, got, nil
}

// number stores an integer from low to high. Where low is Unset, "auto" means that.
func number(field func(*IB) *int, low, high int) storeFunc {
	return func(s *Settings, raw string) (stored, error) {
		var spelt words
		if low == Unset {
			spelt = words{"auto": Unset}
		}
		n, got, err := parseInteger(raw, spelt, low, high)
		if err != nil {
			return stored{}, err
		}
		if *field(&s.IB) = n.value; n.value == Unset {
			got.spelling = ""
		}
		return got, nil
	}
}

// nonZero stores a switch, which any number but 0 turns on.
func nonZero(field func(*IB) *bool) storeFunc {
	return func(s *Settings, raw string) (stored, error) {
		n, got, err := parseInteger(raw, withSwitchWords(nil), -anyInteger, anyInteger)
		if err == nil {
			*field(&s.IB) = n.value != 0
		}
		return got, err
	}
}
