package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/log"
	"weft/internal/platform"
	"weft/internal/tool/doctor/probe"
	"weft/ofi"
)

type envReport struct {
	Settings []envSetting `json:"settings"`
	// Presets are the variables that the plugin sets on this host.
	Presets  []platform.Preset `json:"presets"`
	Warnings []string          `json:"warnings"`
	Errors   []string          `json:"errors"`
}

type envSetting struct {
	Name      string  `json:"name"`
	Value     string  `json:"value"`
	Raw       *string `json:"raw"` // null if the variable is not set
	Malformed bool    `json:"malformed"`
	Source    string  `json:"source"`
	Type      string  `json:"type"`
	Default   string  `json:"default"`
	Accepts   string  `json:"accepts"`
	Help      string  `json:"help"`
}

func newEnvCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "env",
		Short: "List the settings and their current values",
		Long: `List each setting with the value that the plugin would see and where it comes from.

As in NCCL, the environment comes first, then the file that NCCL_CONF_FILE names
or else ~/.nccl.conf, then /etc/nccl.conf; with AMD GPUs, rccl.conf.
The exit status is 1 if a value is malformed.

On a host with RDMA NICs it also starts the plugin, and lists the variables that weft sets there.`,
		Example: `  weft env
  NCCL_WEFT_PORT_RANGE=50000-50100 weft env --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return runEnv(cmd.Context(), cmd.OutOrStdout(), os.Environ(), probe.LiveConfFiles(probe.UsesRCCL(sysroot.Live)), asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func runEnv(ctx context.Context, out io.Writer, environ []string, files probe.ConfFiles, asJSON bool) error {
	report := newEnvReport(ctx, environ, files)
	write := report.writeText
	if asJSON {
		write = report.writeJSON
	}
	if err := write(out); err != nil {
		return err
	}
	if len(report.Errors) > 0 {
		return errors.New(strings.Join(report.Errors, "\nweft: "))
	}
	return nil
}

func newEnvReport(ctx context.Context, environ []string, files probe.ConfFiles) envReport {
	env, fileWarnings := files.Read(environ)
	origins := probe.OriginsOf(env, environ)
	report := envReport{Warnings: []string{}, Errors: []string{}, Presets: []platform.Preset{}}
	report.warn(origins, "", fileWarnings...)
	settings, readings := config.Read(env.Lookup)
	for _, r := range readings {
		setting := envSetting{
			Name: r.Name, Value: r.Value, Malformed: r.Err != nil, Source: "default",
			Type: r.Type, Default: r.Default, Accepts: r.Accepts, Help: r.Help,
		}
		var place string
		if r.IsSet {
			setting.Raw, setting.Source = &r.Raw, env[r.Name].Source
			if place = origins.Place(r.Name); place != "" {
				place += ": "
			}
		}
		if r.Warning != nil {
			report.warn(origins, place, *r.Warning)
		}
		if r.Err != nil {
			report.Errors = append(report.Errors, place+r.Err.Error())
		}
		report.Settings = append(report.Settings, setting)
	}
	report.warn(origins, "", config.Misspelt(env.Names())...)
	if ofi.WasAskedFor(settings) || len(ofi.Hardware(settings)) > 0 || len(rdma.ListDevices(sysroot.Live)) > 0 {
		report.addPresets(probe.Prober{Library: libraryToCheck(nil), Environ: environ}.StartWeft(ctx))
	}
	return report
}

func (r *envReport) warn(origins probe.Origins, place string, notices ...advice.Notice) {
	for _, notice := range notices {
		notice.Cure = advice.Do(origins.Spell(notice.Cure))
		r.Warnings = append(r.Warnings, place+notice.Error())
	}
}

func (r *envReport) addPresets(plugin probe.Plugin) {
	if plugin.Error != "" {
		r.Warnings = append(r.Warnings, "what weft sets on this host is unknown, as its library does not start: "+plugin.Error)
	}
	r.Presets = append(r.Presets, plugin.Startup.Presets...)
}

func (r envReport) writeJSON(out io.Writer) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

func (r envReport) writeText(out io.Writer) error {
	var text strings.Builder
	for _, s := range r.Settings {
		value := s.Value
		if s.Malformed {
			value = config.Quote(*s.Raw) + ", malformed"
		} else if value != config.Clean(value) {
			value = config.Quote(value)
		}
		fmt.Fprintf(&text, "%s: %s (%s)\n    %s\n    Takes %s. Default: %s.\n\n", s.Name, value, s.Source, s.Help, s.Accepts, s.Default)
	}
	for _, preset := range r.Presets {
		fmt.Fprintf(&text, "%s: %s (set by weft)\n    %s.\n\n", preset.Name, preset.Value, log.Printable(preset.Why))
	}
	for _, warning := range r.Warnings {
		fmt.Fprintln(&text, "warning:", warning)
	}
	_, err := io.WriteString(out, text.String())
	return err
}
