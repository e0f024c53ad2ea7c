package meter

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/internal/monitor"
)

// timedMeter is a meter and its clock.
type timedMeter struct {
	Meter
	now time.Duration
}

// deliver sends a megabyte that many times, each after 50 idle milliseconds.
func (m *timedMeter) deliver(times int, takes time.Duration) {
	for range times {
		m.now += 50 * time.Millisecond
		m.Deliver(m.now, 0, 0)
		m.now += takes
		m.Deliver(m.now, takes, 1e6)
	}
}

func TestTheRecentRateFollowsAChangeButNoPause(t *testing.T) {
	var m timedMeter
	m.deliver(1000, 50*time.Millisecond)
	m.deliver(1, 30*time.Second)
	m.deliver(10, 50*time.Millisecond)
	assert.InEpsilon(t, 20e6, m.Read(m.now).Recent.Rate(), 0.01)

	m.deliver(28, 100*time.Millisecond)
	assert.InEpsilon(t, 10e6, m.Read(m.now).Recent.Rate(), 0.01)
	m.deliver(48, 100*time.Millisecond)
	read := m.Read(m.now)
	assert.InEpsilon(t, 2.0/3, read.Recent.Busy/read.RecentSeconds, 0.1)

	assert.Zero(t, m.Read(m.now+time.Minute).Recent)
}

func TestThePeakIsARateThatIsReachedTimeAndAgain(t *testing.T) {
	var unsteady, slow timedMeter
	slow.deliver(30, 100*time.Millisecond)
	slow.deliver(4, 50*time.Millisecond)
	slow.deliver(20, 100*time.Millisecond)
	assert.InEpsilon(t, 10e6, slow.Read(slow.now).PeakRate, 0.01)

	for range 20 {
		unsteady.deliver(2, 150*time.Millisecond)
		unsteady.deliver(4, 55*time.Millisecond)
	}
	read := unsteady.Read(unsteady.now)
	assert.InEpsilon(t, 1e6/0.055, read.PeakRate, 0.01)
	assert.Less(t, read.Recent.Rate(), 0.9*read.PeakRate)
}

func TestOneBurstOfLossesIsNotRecent(t *testing.T) {
	var m Meter
	for second := range 8 {
		m.Sent(time.Duration(1+second)*time.Second, 1000, 2)
	}
	m.Sent(9*time.Second, 1000, 500)
	read := m.Read(9 * time.Second)
	assert.Equal(t, monitor.Carried{Packets: 9000, Retransmits: 516}, read.Total)
	assert.Equal(t, monitor.Carried{Packets: 8000, Retransmits: 16}, read.Recent)
}
