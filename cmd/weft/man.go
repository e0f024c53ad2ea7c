package main

import (
	_ "embed"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"weft/internal/config"
)

// cobra's own generator writes a page for each command, and has no place for the settings.
//
//go:embed man.tmpl
var manTemplate string

type manPage struct {
	Release  string
	Root     *cobra.Command
	Settings []config.Setting
}

type manOption struct{ Spelling, Argument, Usage, Default string }

func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "man",
		Short:   "Print the manual page",
		Example: "  weft man | man -l -",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			page, err := template.New("man").Funcs(template.FuncMap{"roff": asRoff, "options": manOptions}).Parse(manTemplate)
			if err != nil {
				return err
			}
			return page.Execute(cmd.OutOrStdout(), manPage{Release: config.Release, Root: cmd.Root(), Settings: config.Declared()})
		},
	}
}

func manOptions(cmd *cobra.Command) (options []manOption) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		option := manOption{Spelling: "--" + flag.Name}
		if flag.Shorthand != "" {
			option.Spelling = "-" + flag.Shorthand + ", " + option.Spelling
		}
		option.Argument, option.Usage = pflag.UnquoteUsage(flag)
		if value := strings.Trim(flag.DefValue, "[]"); flag.DefValue != "0" && value != "0s" && value != "false" {
			option.Default = value
		}
		options = append(options, option)
	})
	return options
}

// Left alone, roff takes some of these for requests, and typesets the others so that they cannot be pasted.
var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "^", `\(ha`, "~", `\(ti`, "\n.", "\n\\&.")

func asRoff(text string) string { return roffEscapes.Replace("\n" + text)[1:] }
