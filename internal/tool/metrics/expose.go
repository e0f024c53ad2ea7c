package metrics

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"
)

const (
	loopback    = "127.0.0.1"
	defaultPort = "9478"
	// DefaultAddress is where metrics are served unless told otherwise.
	DefaultAddress = loopback + ":" + defaultPort
)

func (c Collector) registry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(c)
	return registry
}

// Print writes one scrape in the text format.
func (c Collector) Print(out io.Writer) error {
	families, err := c.registry().Gather()
	for i := 0; err == nil && i < len(families); i++ {
		_, err = expfmt.MetricFamilyToText(out, families[i])
	}
	return err
}

// Listen takes PORT, :PORT or HOST:PORT. Without a host it keeps to loopback.
func Listen(address string) (net.Listener, error) {
	full := address
	if !strings.Contains(full, ":") {
		full = ":" + full
	}
	host, port, err := net.SplitHostPort(full)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: expected PORT or HOST:PORT, such as %s or 0.0.0.0:%[2]s", address, defaultPort)
	}
	if host == "" {
		host = loopback
	}
	return net.Listen("tcp", net.JoinHostPort(host, port))
}

// Serve answers scrapes of /metrics until the listener fails.
func (c Collector) Serve(listener net.Listener) error {
	const mostScrapes, timeout = 4, 30 * time.Second
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(c.registry(), promhttp.HandlerOpts{MaxRequestsInFlight: mostScrapes}))
	routes.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	server := http.Server{Handler: routes, ReadTimeout: timeout, WriteTimeout: timeout}
	return server.Serve(listener)
}
