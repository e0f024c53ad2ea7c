package log

import "fmt"

// BitRate gives a rate as link speeds are given.
func BitRate(bytesPerSecond float64) string {
	switch megabits := bytesPerSecond * 8 / 1e6; {
	case megabits >= 1000:
		return fmt.Sprintf("%.1f Gb/s", megabits/1000)
	case megabits >= 10:
		return fmt.Sprintf("%.0f Mb/s", megabits)
	default:
		return fmt.Sprintf("%.2g Mb/s", megabits)
	}
}
