package main

import (
	"io"
	"slices"

	"github.com/spf13/cobra"

	"weft/internal/tool/top"
	"weft/internal/tool/top/story"
)

func (o topOptions) tellStory(cmd *cobra.Command, paths []string) error {
	var notes top.Notes
	defer printNotes(cmd, &notes)
	out := cmd.OutOrStdout()
	runs, err := story.Find(paths, &notes)
	switch {
	case err != nil:
		return err
	case o.list && o.asJSON:
		return top.WriteJSON(out, append([]story.Run{}, runs...))
	case len(runs) == 0 && o.id == "" && o.asJSON:
		return top.WriteJSON(out, story.Run{}.Tell(&notes))
	case len(runs) == 0 && o.id == "":
		_, err = io.WriteString(out, "No events of yours are here. A healthy job leaves none.\n")
		return err
	case o.list:
		_, err = io.WriteString(out, top.RunList(runs))
		return err
	}
	var at int
	if o.id != "" {
		if at, err = top.Pick(runs, o.id, func(r story.Run) string { return r.Name }); err != nil {
			return err
		}
	}
	told := runs[at].Tell(&notes)
	if o.asJSON {
		return outcome(top.WriteJSON(out, told), told.Stuck)
	}
	_, err = io.WriteString(out, top.AsText(top.StoryScreen(told, slices.Concat(runs[at+1:], runs[:at]), o.screen(out))))
	return outcome(err, told.Stuck)
}
