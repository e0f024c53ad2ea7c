package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	"weft/internal/preflight"
	"weft/internal/tool/child"
)

const childTimeout = time.Minute

// Prober probes the running host. Libraries are loaded in child processes,
// where a broken one can crash or hang without harm.
type Prober struct {
	// Library is weft's own, for when NCCL would not find it.
	Library string
	Environ []string
}

// Gather returns the facts, and the environment that a plugin gets under NCCL.
func (p Prober) Gather(ctx context.Context) (facts Facts, environ []string) {
	rccl := UsesRCCL(sysroot.Live)
	env, warnings := LiveConfFiles(rccl).Read(p.Environ)
	modules := findModules(p.Environ)
	p.Environ = slices.Concat(fromFiles(env), p.Environ)
	facts = Facts{Release: config.Release, Probed: true, Env: shareable(env), Modules: modules, VisibleGPUs: visibleGPUs(env)}
	facts.addConfFaults(warnings)
	facts.Host, _ = os.Hostname()
	facts.Host, _, _ = strings.Cut(cmp.Or(facts.Host, "this host"), ".")

	facts.TopologyFile, facts.GraphFile = facts.locate(env[topo.EnvFile].Value), facts.locate(env[preflight.EnvGraphFile].Value)
	if shm := (unix.Statfs_t{}); unix.Statfs("/dev/shm", &shm) == nil {
		if shm.Flags&unix.ST_RDONLY != 0 {
			facts.FreeSharedMemory = new(uint64(0))
		} else if shm.Blocks > 0 { // a tmpfs without a limit shows none
			facts.FreeSharedMemory = new(shm.Bavail * uint64(shm.Bsize))
		}
	}
	var err error
	if facts.Links, err = netif.Links(); err != nil {
		facts.LinksError = err.Error()
	}
	facts.SpeedsMbps = map[string]int{}
	for _, link := range facts.Links {
		nic := netif.Interface{Name: link.Name, Index: link.Index}
		nic.Describe(sysroot.Live)
		facts.SpeedsMbps[nic.Name] = nic.SpeedMbps
	}
	if name, _ := netif.SplitCommID(config.Clean(env[config.EnvCommID].Value)); name != "" {
		facts.CommIDAddrs, _ = netif.Resolve(name) // none says that it failed
	}
	if facts.Libraries, err = runInChild[Libraries](ctx, p); err != nil {
		facts.Libraries = Libraries{Libfabric: Library{Failure: failureOf(err)}, Verbs: Library{Failure: failureOf(err)}}
	}
	for _, names := range searchList(env.Lookup, rccl) {
		facts.Searched = append(facts.Searched, p.load(ctx, asNetwork, names...))
	}
	if at := slices.IndexFunc(facts.Searched, func(found Plugin) bool { return found.Name == WeftName }); at >= 0 {
		facts.Weft = facts.Searched[at]
	} else {
		facts.Weft = p.load(ctx, asNetwork, p.Library)
	}
	if facts.Profiler = new(Plugin); !strings.EqualFold(env[EnvProfiler].Value, "none") {
		*facts.Profiler = p.load(ctx, asProfiler, libraryNames(env[EnvProfiler].Value, profilerStem(rccl))...)
	}
	return facts, p.Environ
}

// locate returns the absolute path of a file that NCCL will read, and notes if it cannot.
func (f *Facts) locate(name string) (path string) {
	if name == "" {
		return ""
	}
	path, _ = filepath.Abs(name)
	if _, err := topo.ReadRegularFile(path); err != nil {
		if f.Unreadable == nil {
			f.Unreadable = map[string]string{}
		}
		f.Unreadable[path] = errors.Unwrap(err).Error()
	}
	return path
}

// StartWeft starts the Prober's library in the environment that it gets under NCCL.
func (p Prober) StartWeft(ctx context.Context) Plugin {
	env, _ := LiveConfFiles(UsesRCCL(sysroot.Live)).Read(p.Environ)
	p.Environ = slices.Concat(fromFiles(env), p.Environ)
	return p.load(ctx, asNetwork, p.Library)
}

func (p Prober) load(ctx context.Context, as string, names ...string) Plugin {
	plugin, err := runInChild[Plugin](ctx, p, append([]string{as}, names...)...)
	if err != nil {
		return Plugin{Asked: names[len(names)-1], Error: err.Error()}
	}
	return plugin
}

func runInChild[A Libraries | Plugin](ctx context.Context, p Prober, arguments ...string) (answer A, err error) {
	ctx, cancel := context.WithTimeout(ctx, childTimeout)
	defer cancel()
	process, err := child.Start(ctx, child.Spec{Role: Role, Args: arguments, Env: p.Environ})
	if err != nil {
		return answer, fmt.Errorf("cannot start a process to load it in: %w", err)
	}
	defer process.Close()
	answer, readErr := child.Receive[A](ctx, process.Link, 0)
	waitErr := process.Wait()
	switch {
	case readErr == nil:
		return answer, nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return answer, fmt.Errorf("the process that loaded it hung for %v", childTimeout)
	}
	return answer, fmt.Errorf("the process that loaded it died: %w", cmp.Or(waitErr, readErr))
}
