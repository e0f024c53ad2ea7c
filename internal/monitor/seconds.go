package monitor

import (
	"fmt"
	"time"
)

// Duration converts the seconds of a snapshot or an event.
func Duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// Span words seconds, as in "0.05 ms", "3.1 s" or "30 s".
func Span(seconds float64) string {
	switch {
	case seconds < 0.9995:
		return fmt.Sprintf("%.3g ms", Duration(seconds).Round(time.Microsecond).Seconds()*1000)
	case seconds < 9.95:
		return fmt.Sprintf("%.1f s", seconds)
	}
	return fmt.Sprintf("%.0f s", seconds)
}
