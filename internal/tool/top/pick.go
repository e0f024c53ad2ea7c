package top

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"weft/internal/config"
	"weft/internal/monitor"
)

// Only keeps the snapshots of the job that id names.
func Only(snapshots []monitor.Snapshot, id string) ([]monitor.Snapshot, error) {
	jobs := splitJobs(snapshots)
	at, err := Pick(jobs, id, func(j job) string { return j.name })
	if err != nil {
		return nil, err
	}
	return jobs[at].snapshots, nil
}

// Pick finds the first job that has id as its name, or else as a whole part of it, as 41 is of slurm-41.2.
func Pick[Job any](jobs []Job, id string, name func(Job) string) (int, error) {
	const mostNamed = 5
	part, err := regexp.Compile(`(?i)(^|[-/@])` + regexp.QuoteMeta(config.Clean(id)) + `($|\W)`)
	var names []string
	for _, j := range jobs {
		names = append(names, name(j))
	}
	at := slices.Index(names, config.Clean(id))
	if at < 0 && err == nil {
		at = slices.IndexFunc(names, part.MatchString)
	}
	if at >= 0 {
		return at, nil
	}
	if len(names) > mostNamed {
		names = append(names[:mostNamed], fmt.Sprint(len(names)-mostNamed, " more"))
	}
	return 0, fmt.Errorf("there is no job %s; found %s", config.Quote(id), cmp.Or(strings.Join(names, ", "), "none"))
}
