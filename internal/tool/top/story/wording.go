package story

import (
	"strings"

	"weft/internal/monitor"
)

// addFactsFromWording is for a log of release 0.2.0, whose lines have no such fields and no numbers.
func addFactsFromWording(e *monitor.Event) {
	says := func(words string) bool { return strings.Contains(e.Message, words) }
	switch {
	case e.Number > 0:
	case e.Kind == monitor.KindFailover:
		e.Waits = says("trying for up to")
	case e.Kind != monitor.KindError || !connection.MatchString(e.Message):
	case says("has exited or was killed"), says("the peer closed the connection"):
		e.PeerState = monitor.PeerEnded
	case says("nothing has come from the peer's host"):
		e.PeerState = monitor.PeerSilent
	case says("the peer reports: "):
		e.PeerState = monitor.PeerFailed
	}
}
