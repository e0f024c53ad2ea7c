package doctor

import (
	"errors"
	"io/fs"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	"weft/internal/preflight"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

// checkJob covers the values and files that NCCL reads and weft does not.
func (c *checker) checkJob() {
	job := preflight.Job{
		Env: config.Environment{}, VisibleGPUs: c.facts.VisibleGPUs, Machine: func() *topo.Machine { return c.machine.Machine },
		ReadFile: func(string) ([]byte, error) { return readXML(c.root, c.facts, c.facts.GraphFile) },
	}
	for name := range c.facts.Env {
		job.Env[name] = config.Variable{Value: c.value(name)}
	}
	if c.facts.GraphFile == "" && c.value(preflight.EnvGraphFile) != "" {
		delete(job.Env, preflight.EnvGraphFile) // a snapshot of release 0.2.0 lacks the file
	}
	if set := c.facts.Weft.Startup.Protocols; set != "" {
		job.Env[config.EnvProto] = config.Variable{Value: set}
	}
	for _, device := range c.facts.Weft.Devices {
		if c.use != onlyProfiler {
			job.Devices = append(job.Devices, preflight.Device{Name: device.Name, Port: device.Port})
		}
	}
	for _, notice := range job.Check() {
		f := finding.Finding{Severity: finding.Problem, ID: "value", Title: c.library() + " will fail on a setting"}
		switch notice.Kind {
		case advice.GraphFile:
			f.ID, f.Title = "graph-file", c.library()+" will fail on the graph file"
		case advice.Risk:
			f.Severity, f.Title = finding.Warning, "a setting may fail the job, or not do what was meant"
		default:
		}
		c.cite(f, notice)
	}
	if _, isSet := c.facts.Env[preflight.EnvGraphFile]; isSet {
		c.describe(topicTopology, "rings and trees from %s", c.shown(preflight.EnvGraphFile))
	}
}

// readXML reads a topology or graph file. It puts a remark in place of a file of
// some other kind, so that none of it gets into a report or a snapshot.
func readXML(root sysroot.Root, facts probe.Facts, name string) ([]byte, error) {
	if why, unreadable := facts.Unreadable[name]; unreadable {
		return nil, errors.New(why)
	}
	if name == "" {
		return nil, fs.ErrNotExist
	}
	data, err := root.ReadFile(name, topo.MaxFileSize)
	if inFile, named := errors.AsType[*fs.PathError](err); named {
		return nil, inFile.Err
	}
	text := strings.ToLower(strings.TrimSpace(topo.Text(data)))
	if text != "" && !strings.Contains(text, "<system") && !strings.Contains(text, "<pci") && !strings.Contains(text, "<graph") {
		data = []byte("a file of another kind\n")
	}
	return data, err
}
