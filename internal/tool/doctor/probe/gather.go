package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
)

const (
	childPatience = time.Minute
	maxAnswer     = 4 << 20
)

// Prober examines the running host. Libraries are loaded in child processes,
// where a broken one can crash or hang without harm.
type Prober struct {
	// Command is a command line that passes its further arguments to RunChild.
	Command []string
	// Library is weft's own, for when NCCL would not find it.
	Library string
	Environ []string
}

// Gather returns the facts, and the environment that a plugin gets under NCCL.
func (p Prober) Gather(ctx context.Context) (facts Facts, environ []string) {
	rccl := UsesRCCL(sysroot.Live)
	env, warnings := libraryEnvironment(p.Environ, rccl)
	p.Environ = slices.Concat(fromFiles(env), p.Environ)
	facts = Facts{Release: config.Release, Probed: true, Env: shareable(env), ConfWarnings: discreet(warnings)}
	facts.Host, _ = os.Hostname()
	facts.Host, _, _ = strings.Cut(cmp.Or(facts.Host, "this host"), ".")

	if name := env[topo.EnvFile].Value; name != "" {
		facts.TopologyFile, _ = filepath.Abs(name)
	}
	var err error
	if facts.Links, err = netif.Links(); err != nil {
		facts.LinksError = err.Error()
	}
	if name, _, err := net.SplitHostPort(config.Clean(env[config.EnvCommID].Value)); err == nil {
		facts.CommIDAddrs, _ = netif.Resolve(name) // none says that it failed
	}
	if facts.Libraries, err = ask[Libraries](ctx, p); err != nil {
		facts.Libraries = Libraries{Libfabric: Library{Error: err.Error()}, Verbs: Library{Error: err.Error()}}
	}
	for _, names := range searchList(env.Lookup, rccl) {
		facts.Searched = append(facts.Searched, p.load(ctx, names...))
	}
	if at := slices.IndexFunc(facts.Searched, func(found Plugin) bool { return found.Name == WeftName }); at >= 0 {
		facts.Weft = facts.Searched[at]
	} else {
		facts.Weft = p.load(ctx, p.Library)
	}
	return facts, p.Environ
}

func (p Prober) load(ctx context.Context, names ...string) Plugin {
	plugin, err := ask[Plugin](ctx, p, names...)
	if err != nil {
		return Plugin{Asked: names[len(names)-1], Error: err.Error()}
	}
	return plugin
}

func ask[A Libraries | Plugin](ctx context.Context, p Prober, arguments ...string) (answer A, err error) {
	ctx, cancel := context.WithTimeout(ctx, childPatience)
	defer cancel()
	ours, theirs, err := os.Pipe()
	if err != nil {
		return answer, err
	}
	defer ours.Close()
	child := exec.CommandContext(ctx, p.Command[0], slices.Concat(p.Command[1:], arguments)...)
	child.Env, child.ExtraFiles = p.Environ, []*os.File{theirs}
	err = child.Start()
	_ = theirs.Close()
	if err != nil {
		return answer, fmt.Errorf("cannot start a process to load it in: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = ours.Close() })()
	unread := json.NewDecoder(io.LimitReader(ours, maxAnswer)).Decode(&answer)
	ended := child.Wait()
	switch {
	case unread == nil:
		return answer, nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return answer, fmt.Errorf("the process that loaded it hung for %v", childPatience)
	}
	return answer, fmt.Errorf("the process that loaded it died: %w", cmp.Or(ended, unread))
}
