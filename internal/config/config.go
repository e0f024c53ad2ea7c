// Package config declares every setting that weft reads and turns the values
// people type into typed ones.
//
// A value with one obvious meaning gets that meaning. It also gets a warning
// if NCCL or libfabric reads the same variable and would take it differently.
// Any other value is an error that says what is accepted.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"weft/internal/advice"
)

// Lookup returns a variable's value and whether it is set, like os.LookupEnv.
type Lookup func(name string) (string, bool)

// Settings holds the value of every setting.
type Settings struct {
	Backend        Backend
	Ports          PortRange
	Workers        int // Auto, or 0 to MaxWorkers
	ConnectTimeout time.Duration
	Failover       bool
	OutageTimeout  time.Duration
	SilenceTimeout time.Duration
	StallTimeout   time.Duration
	Timing         Timing
	EventDir       string
	Stderr         bool
	Presets        bool
	Rails          Rails
	Interfaces     NameFilter
	Family         Family
	CommID         string // host:port
	Provider       string // in the form libfabric takes; empty leaves the choice to weft
	Net            string // as given
	GDR            Switch
	OFIEndpoint    OFIEndpoint
	OFITransfer    OFITransfer
	IB             IB
}

// Defaults returns the settings of an empty environment.
func Defaults() Settings {
	return Settings{
		Workers: Auto, Failover: true, Stderr: true, Presets: true, IB: defaultIB(),
		ConnectTimeout: defaultConnectTimeout, OutageTimeout: defaultOutageTimeout, StallTimeout: defaultStallTimeout,
		SilenceTimeout: defaultSilenceTimeout,
	}
}

// Reading is what came of one setting.
type Reading struct {
	Setting
	Raw     string // the value as found
	IsSet   bool
	Value   string // the value in effect, in its clean spelling, then any meaning in brackets; empty if Err is set
	Warning *advice.Notice
	Err     error
}

// Load reads every setting. The error names all malformed ones, on one line;
// those keep their defaults in the result. Variables that matter only to verbs
// are left out of it and reported in IB.Err.
func Load(env Lookup) (s Settings, warnings []advice.Notice, err error) {
	s, readings := Read(env)
	for _, reading := range readings {
		if reading.Warning != nil {
			warnings = append(warnings, *reading.Warning)
		}
	}
	return s, warnings, failures(readings, false)
}

// Read is Load with the outcome kept apart for each setting.
func Read(env Lookup) (Settings, []Reading) {
	s := Defaults()
	var readings []Reading
	for _, setting := range Declared() {
		readings = append(readings, setting.read(env, &s))
	}
	for i, r := range readings {
		if r.meaning != nil && r.Err == nil {
			if meaning := r.meaning(s.IB); meaning != "" {
				readings[i].Value += " (" + meaning + ")"
			}
		}
	}
	s.IB.Err = failures(readings, true)
	return s, readings
}

func failures(readings []Reading, verbsOnly bool) error {
	var texts []string
	for _, reading := range readings {
		if reading.Err != nil && reading.VerbsOnly == verbsOnly {
			texts = append(texts, reading.Err.Error())
		}
	}
	if len(texts) == 0 {
		return nil
	}
	return errors.New(strings.Join(texts, ". "))
}

func (d Setting) read(env Lookup, s *Settings) Reading {
	r := Reading{Setting: d, Value: d.Default}
	r.Raw, r.IsSet = env(d.Name)
	if Clean(r.Raw) == "" {
		return r
	}
	if d.storeFrom != nil {
		d.store = d.storeFrom(env)
	}
	got, err := d.store(s, r.Raw)
	if err != nil {
		r.Value = ""
		r.Err = fmt.Errorf("%s: %w; expected %s", Show(d.Name, r.Raw), err, d.Accepts)
		return r
	}
	if got.spelling != "" {
		r.Value = got.spelling
	}
	r.Warning = got.warning(d.Name, r.Raw)
	return r
}

func (got stored) warning(name, raw string) *advice.Notice {
	var texts []string
	if got.mismatch != "" {
		texts = append(texts, got.mismatch+". weft reads it as meant")
	}
	if got.caution != "" {
		texts = append(texts, got.caution)
	}
	cure := got.cure
	switch {
	case texts == nil:
		return nil
	case cure.Changes != nil || cure.Before != "":
	case got.spelling == "":
		cure = advice.Unset(name)
	default:
		cure = advice.Write(name, got.spelling)
	}
	return &advice.Notice{Kind: cmp.Or(got.kind, advice.Setting), Text: Show(name, raw) + ": " + strings.Join(texts, ". Also, "), Cure: cure}
}
