package fault

import (
	"fmt"
	"path"
	"runtime"
	"runtime/debug"
	"strings"
)

// Guard keeps a panic in weft from ending the host's process. It is told of
// each panic in the goroutines that it starts.
type Guard func(panicked error)

// Go runs work in a new goroutine.
func (g Guard) Go(work func()) { go g.Run(work) }

// Run runs work on this goroutine.
func (g Guard) Run(work func()) {
	defer func() {
		if value := recover(); value != nil {
			g(DescribePanic(value))
		}
	}()
	// The host lends weft raw addresses; a stale one must not be fatal.
	debug.SetPanicOnFault(true)
	work()
}

// Catch returns the error of work, or its panic as one.
func Catch(work func() error) (err error) {
	Guard(func(panicked error) { err = panicked }).Run(func() { err = work() })
	return err
}

// DescribePanic turns a recovered value into an error that says where it was
// raised. Call it from the deferred function that recovered.
func DescribePanic(value any) error {
	const framesShown = 4
	var callers [32]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers[:])])
	var places []string
	for more := true; more && len(places) < framesShown; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !strings.HasPrefix(frame.Function, "runtime.") {
			places = append(places, fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line))
		}
	}
	return Internal.Errorf("internal error, weft has stopped: panic: %v (at %s)", value, strings.Join(places, " < "))
}
