package cluster

// How the leader learns who takes part.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	progressPeriod = 10 * time.Second
	// maxRefusals is how many strangers are kept, to explain a missing task.
	maxRefusals = 4
)

// absence is who has not arrived.
type absence struct {
	hosts []string
	// ranks are missing, of which the hosts may not be known. unranked counts the missing tasks that would have had no rank.
	ranks    []string
	unranked int
	refusals []string
}

// gather returns when all tasks have arrived or the wait is over. Later ones are held until the check ends.
func (l *leader) gather(ctx context.Context, arrivals <-chan arrival, launch Launch) {
	over, progress := time.After(l.options.Wait), time.Tick(progressPeriod)
	ranks, places := map[int]bool{launch.Rank: true}, map[task]bool{l.hosts[0].place(): true}
	count := 1
	if launch.Size > 1 {
		l.progress("waiting up to %v for %d tasks, on port %d", l.options.Wait, launch.Size, launch.Port)
	}
	for waiting := true; waiting && count < launch.Size; {
		select {
		case <-over:
			waiting = false
		case <-ctx.Done():
			waiting, l.options.Wait = false, time.Since(l.started).Round(time.Millisecond) // as the report gives it
		case <-progress:
			l.progress("%d of %d tasks have arrived", count, launch.Size)
		case a := <-arrivals:
			if a.err != nil {
				l.noteRefusal(a.err)
				continue
			}
			h := l.attach(ctx, a.peer)
			if err := launch.refusal(h.Rank, ranks); err != nil {
				l.noteRefusal(fmt.Errorf("turned away %s, as %w", h.Name, err))
				go h.dismiss(ctx, order{Failed: true, Blame: err.Error()})
				continue
			}
			if h.Rank != noRank || !places[h.place()] {
				count++
			}
			if ranks[h.Rank] = true; places[h.place()] {
				l.spares = append(l.spares, h)
			} else {
				places[h.place()] = true
				l.addHost(h)
			}
		}
	}
	l.holdLatecomers(ctx, arrivals)
	slices.SortStableFunc(l.hosts[1:], func(a, b *host) int {
		return cmp.Or(a.Rank-b.Rank, len(a.Name)-len(b.Name), cmp.Compare(a.Name, b.Name))
	})
	if count < launch.Size {
		l.noteAbsent(launch, ranks, count)
	}
}

// place is the same for the tasks of one host.
func (h *host) place() task { return task{Name: h.Name, Place: h.Place} }

func (l *leader) noteRefusal(err error) {
	if len(l.absent.refusals) < maxRefusals {
		l.absent.refusals = append(l.absent.refusals, err.Error())
		l.progress("%v", err)
	}
}

// refusal says why a task cannot be of this launch.
func (l Launch) refusal(rank int, taken map[int]bool) error {
	switch {
	case (rank == noRank) != (l.Rank == noRank):
		return errors.New("only one of it and the leader has a rank from a launcher")
	case rank != noRank && (rank < 0 || rank >= l.Size || taken[rank]):
		return fmt.Errorf("its rank %d is taken, or is not below the %d tasks that the leader expects", rank, l.Size)
	}
	return nil
}

// holdLatecomers keeps them from failing while the check runs, for which a launcher would stop it.
func (l *leader) holdLatecomers(ctx context.Context, arrivals <-chan arrival) {
	holding, stop := context.WithCancel(ctx)
	held := make(chan []*host, 1)
	l.latecomers = func() []*host {
		stop()
		return <-held
	}
	go func() {
		var late []*host
		for {
			select {
			case <-holding.Done():
				held <- late
				return
			case a := <-arrivals:
				if a.err == nil {
					late = append(late, l.attach(ctx, a.peer))
				}
			}
		}
	}()
}

func (l *leader) noteAbsent(launch Launch, ranks map[int]bool, count int) {
	arrived := map[string]bool{}
	for _, h := range l.hosts {
		arrived[strings.ToLower(shortName(h.Name))] = true
		if h.session != nil {
			arrived[remoteAddress(h.session.link).String()] = true
		}
	}
	arrived[strings.ToLower(shortName(launch.Leaders[0]))] = true
	known := 0
	for _, name := range launch.Hosts {
		if arrived[strings.ToLower(shortName(name))] {
			known++
		} else if !slices.Contains(l.absent.hosts, hostName(name)) {
			l.absent.hosts = append(l.absent.hosts, hostName(name))
		}
	}
	// A host that has arrived under another name than the list's would be called absent.
	if known < len(l.hosts) {
		l.absent.hosts = nil
	}
	if launch.Rank == noRank {
		l.absent.unranked = launch.Size - count
		return
	}
	for rank := range launch.Size {
		if !ranks[rank] {
			l.absent.ranks = append(l.absent.ranks, fmt.Sprint(rank))
		}
	}
}
