package cluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/child"
	"weft/internal/tool/doctor/probe"
)

// started is a task that Run drives, as the command does.
type started struct {
	stop   context.CancelFunc
	ended  chan error
	report Report
}

func startTask(t *testing.T, launch Launch, options Options) *started {
	ctx, stop := context.WithCancel(t.Context())
	s := &started{stop: stop, ended: make(chan error, 1)}
	go func() { s.ended <- Run(ctx, launch, options, func(r Report) error { s.report = r; return nil }) }()
	return s
}

func (s *started) wait(t *testing.T) error {
	select {
	case err := <-s.ended:
		return err
	case <-time.After(10 * time.Second):
		require.FailNow(t, "the task did not end")
		return nil
	}
}

func (s *started) staysAWhile() bool {
	time.Sleep(200 * time.Millisecond)
	return len(s.ended) == 0
}

// launchOn gives each rank of the hosts its launch, on a free port.
func launchOn(t *testing.T, hosts ...string) func(rank int) Launch {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).Port
	return func(rank int) Launch {
		return Launch{Rank: rank, Size: len(hosts), Leaders: []string{"127.0.0.1"}, Port: port, Hosts: hosts, Name: hosts[rank], Key: "key"}
	}
}

// stuckProbe says when it is called, and returns only once release is closed, as a driver heeds no context.
func stuckProbe(called chan<- struct{}, release <-chan struct{}) Options {
	options := testOptions
	options.Probe = func(context.Context) (probe.Facts, []string) {
		called <- struct{}{}
		<-release
		return probe.Facts{}, nil
	}
	return options
}

func TestALatecomerEndsOnlyAfterTheReport(t *testing.T) {
	t.Parallel()
	launch, called, release := launchOn(t, "n0", "n1"), make(chan struct{}), make(chan struct{})
	options := stuckProbe(called, release)
	options.Wait = time.Millisecond
	leader := startTask(t, launch(0), options)
	<-called
	late := startTask(t, launch(1), testOptions)
	assert.True(t, late.staysAWhile(), "its exit would have the launcher kill the leader")
	close(release)
	require.NoError(t, leader.wait(t))
	assert.Contains(t, titles(leader.report), "problem n1: never arrived")
	assert.ErrorContains(t, late.wait(t), "it came after the check had begun")
}

func TestATaskWithTheWrongTokenGivesTheOthersTimeToArrive(t *testing.T) {
	t.Parallel()
	launch := launchOn(t, "n0", "n1")
	startTask(t, launch(0), testOptions)
	wrong, options, began := launch(1), testOptions, time.Now()
	wrong.Key, options.Wait = "other", time.Second
	require.ErrorIs(t, startTask(t, wrong, options).wait(t), errWrongKey)
	assert.GreaterOrEqual(t, time.Since(began), options.Wait)
}

func TestALeaderThatIsStoppedAsItWaitsNamesWhoIsAbsent(t *testing.T) {
	t.Parallel()
	leader := startTask(t, launchOn(t, "n0", "n1")(0), testOptions)
	leader.stop()
	require.NoError(t, leader.wait(t))
	assert.Equal(t, []string{"problem n1: never arrived", "problem the check was stopped before it had finished"}, titles(leader.report))
	assert.Equal(t, []string{"n1"}, leader.report.BadHosts)
}

func TestTheLeadersOwnHostIsGivenUpWhenItsDriverHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		defer close(release)
		r := newLeader(task{Name: "n0"}, stuckProbe(make(chan struct{}, 1), release)).check(t.Context(), true)
		assert.Equal(t, []string{"problem n0: died or hung during the check"}, titles(r))
		assert.Equal(t, []string{"n0"}, r.BadHosts)
	})
}

func TestAMemberWhoseDriverHangsEndsWithItsLeader(t *testing.T) {
	t.Parallel()
	launch, called := launchOn(t, "n0", "n1"), make(chan struct{})
	options := stuckProbe(called, t.Context().Done())
	options.Timeout = time.Millisecond
	leader, member := startTask(t, launch(0), testOptions), startTask(t, launch(1), options)
	<-called
	leader.stop()
	assert.ErrorContains(t, member.wait(t), "the check did not finish")
}

func TestTheFormForTwoHostsDoesNotMixWithACluster(t *testing.T) {
	t.Setenv(EnvToken, "key")
	launch := launchOn(t, "n0", "n1")(0)
	launch.Rank = noRank
	startTask(t, launch, testOptions)
	_, err := Connect(t.Context(), launch.addresses()[0], testOptions)
	require.ErrorIs(t, err, errWrongKey)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = Serve(t.Context(), listener, testOptions) }()
	launch.Rank, launch.Port = 1, listener.Addr().(*net.TCPAddr).Port
	options := testOptions
	options.Wait = 100 * time.Millisecond
	assert.ErrorIs(t, startTask(t, launch, options).wait(t), errWrongKey)
}

func TestATaskWithNoRankTakesNoPlaceInARankedLaunch(t *testing.T) {
	t.Parallel()
	launch := launchOn(t, "n0", "n1")
	leader, stray := startTask(t, launch(0), testOptions), launch(1)
	stray.Rank, stray.Name = noRank, "stray"
	require.ErrorContains(t, join(t.Context(), stray.credentials(), stray, testOptions), "only one of it and the leader has a rank")
	startTask(t, launch(1), testOptions)
	require.NoError(t, leader.wait(t))
	assert.Equal(t, "n1", leader.report.Hosts[1].Name)
}

func TestTheRatedSpeedDoesNotRaiseThatOfASlowerNIC(t *testing.T) {
	for _, c := range []struct {
		card Card
		want []string
	}{
		{Card{SpeedMbps: 1000}, nil},
		{Card{SpeedMbps: 400_000}, []string{"below-rating"}},
		{Card{SpeedMbps: 1000, Virtual: true}, []string{"below-rating"}},
		{Card{}, []string{"below-rating"}},
	} {
		all := fakes(4)
		for i := range all {
			all[i].taken.NICs = []NIC{{Name: "eth0", Card: c.card}}
			all[i].change = func(_ order, a *answer) { a.Result.Out.Gbps = 0.94 }
		}
		l := gathered(t, all...)
		l.options.RatedGbps = 100
		var ids []string
		for _, f := range l.check(t.Context(), true).Findings {
			ids = append(ids, f.ID)
		}
		assert.Equal(t, c.want, ids, "%+v", c.card)
	}
}

func TestAMemberThatAloneIsStoppedIsLost(t *testing.T) {
	t.Parallel()
	launch, called := launchOn(t, "n0", "n1"), make(chan struct{})
	leader, member := startTask(t, launch(0), testOptions), startTask(t, launch(1), stuckProbe(called, t.Context().Done()))
	<-called
	member.stop()
	require.NoError(t, leader.wait(t))
	assert.Equal(t, "problem n1: died or hung during the check", titles(leader.report)[0])
	assert.Contains(t, leader.report.Findings[0].Evidence[0], "n1 was told to stop")
}

func TestNoHostIsBlamedIfNoneReachesTheLeader(t *testing.T) {
	options := testOptions
	options.Wait = time.Millisecond
	leader := startTask(t, launchOn(t, "n0", "n1", "n2")(0), options)
	require.NoError(t, leader.wait(t))
	assert.Equal(t, "problem no other host reached the leader, n0", titles(leader.report)[0])
	assert.Contains(t, leader.report.Findings[0].Evidence, "n[1-2] never arrived")
	assert.NotContains(t, leader.report.BadHosts, "n1")
}

func TestALeaderThatHearsNoHostAnyMoreBlamesItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLeader(task{Name: "n0"}, testOptions)
		for rank := range 2 {
			here, there := net.Pipe()
			go func() { _, _ = io.Copy(io.Discard, there) }()
			l.hosts = append(l.hosts, l.attach(t.Context(), peer{child.NewLink(here, maxMessage), task{Name: fmt.Sprint("n", rank+1)}}))
		}
		r := l.check(t.Context(), false)
		assert.Equal(t, "problem n0: the leader hung, or was cut off from all other hosts", titles(r)[0])
		assert.Equal(t, []string{"n0"}, r.BadHosts)
		time.Sleep(heartbeat) // the sessions' last
	})
}
