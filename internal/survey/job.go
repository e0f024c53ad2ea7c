package survey

import (
	"fmt"

	"weft/internal/monitor"
)

// GatherJobs returns the snapshots of all processes of the jobs that have a process on this host, as far as their
// control channels reach. They are brief. It also returns why any process here did not gather its job.
func GatherJobs() (all []monitor.Snapshot, problems []error, err error) {
	here, err := monitor.Gather()
	covered := map[monitor.Address]bool{}
	for _, s := range here {
		address := monitor.NewAddress(s.Process, s.Copy)
		if covered[address] || s.State != monitor.Running {
			continue
		}
		gathered, err := monitor.QueryJob(address)
		var job []monitor.Snapshot
		if err == nil {
			job, err = Decode(gathered)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("%v did not gather its job: %w", s.Process, err))
		}
		for _, member := range job {
			covered[monitor.NewAddress(member.Process, member.Copy)] = true
		}
		all = append(all, job...)
	}
	// What the job knows of a stopped process comes first, since it includes its ranks.
	for _, s := range here {
		all = append(all, s.Brief())
	}
	return merge(all), problems, err
}
