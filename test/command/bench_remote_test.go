package command

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/bench"
	"weft/test/internal/harness"
)

func listenOnLoopback(t *testing.T) *net.TCPListener {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func startServing(t *testing.T, libraries ...string) (address string, served <-chan error) {
	t.Helper()
	listener, options := listenOnLoopback(t), optionsFor(t, libraries...)
	outcome := make(chan error, 1)
	go func() { outcome <- bench.Serve(t.Context(), listener, options) }()
	return listener.Addr().String(), outcome
}

func sendText(t *testing.T, address, text string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, text)
	require.NoError(t, err)
	return conn
}

func TestBenchOnTwoMachinesMeasuresDespiteStrangers(t *testing.T) {
	library := soundPlugin(t)
	address, served := startServing(t, library)
	sendText(t, address, "")
	for _, text := range []string{"GET / HTTP/1.1\r\n\r\n", "{}\n", strings.Repeat("x", 16<<10)} {
		answer, _ := io.ReadAll(sendText(t, address, text))
		assert.Empty(t, answer)
	}

	report, err := bench.Connect(t.Context(), address, optionsFor(t, library), shortPlan(8, 100_000))
	require.NoError(t, err)
	require.NoError(t, <-served)
	assert.Len(t, report.Plugins[0].Sizes, 2)
}

func TestBenchFailsOnBothMachinesWhenTheirLibrariesDiffer(t *testing.T) {
	library := soundPlugin(t)
	for want, theirs := range map[string][]string{
		"the number of libraries is 2 at": {library, library},
		`the other machine's is "weft"`:   {harness.Library(t)},
		"missing.so":                      {"/nowhere/missing.so"},
	} {
		address, served := startServing(t, theirs...)
		_, err := bench.Connect(t.Context(), address, optionsFor(t, library), shortPlan(8))
		require.ErrorContains(t, err, want)
		require.Error(t, <-served)
	}
}

func TestBenchListenerRefusesABadLeader(t *testing.T) {
	const hello = `{"program":"weft bench","protocol":1,"libraries":0}` + "\n"
	for text, want := range map[string]string{
		`{"program":"weft bench","protocol":99}`:                          "speaks version 99",
		hello + `{"step":"start","contender":1}`:                          `malformed "start" request`,
		hello + `{"step":"batch","batch":{"size":99999999999,"count":1}}`: `malformed "batch" request`,
		hello + `{"step":"batch","batch":{"size":8,"count":1}}`:           "out of turn",
		hello + `{"step":"start"}` + "\n" + `{"step":"finish"}`:           "out of turn",
		hello + `good morning`:                                            "something other than",
	} {
		address, served := startServing(t)
		sendText(t, address, text+"\n")
		assert.ErrorContains(t, <-served, want, text)
	}
}

func TestBenchCallerRefusesAnotherService(t *testing.T) {
	for banner, want := range map[string]string{
		"SSH-2.0-OpenSSH\r\n": "sent something other than",
		"":                    "gave no answer within 5s",
	} {
		listener := listenOnLoopback(t)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = io.WriteString(conn, banner)
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}
		}()
		_, err := bench.Connect(t.Context(), listener.Addr().String(), optionsFor(t), shortPlan(8))
		assert.ErrorContains(t, err, "is not a waiting 'weft bench --listen': it "+want)
	}
}
