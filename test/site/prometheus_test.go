package site

import (
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/collective"
	"weft/test/internal/harness"
)

func TestEachAlertFiresOnItsFaultAlone(t *testing.T) {
	t.Parallel()
	promtool := debianServers(t) + "/usr/bin/promtool"
	rules, cases := harness.Path(t, "packaging/deploy/prometheus-rules.yaml"), harness.Path(t, "test/site/testdata/rules.yaml")
	run(t, promtool, "check", "rules", "--lint-fatal", rules)
	run(t, promtool, "test", "rules", cases)
	for _, alert := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(t, rules), -1) {
		assert.Contains(t, read(t, cases), "alertname: "+alert[1]+"\n")
		assert.Contains(t, read(t, harness.Path(t, "docs/deploying.md")), "`"+alert[1]+"`")
	}
}

const prometheusConfig = `
global: {scrape_interval: 2s, evaluation_interval: 500ms}
rule_files: [` + deployed + `prometheus-rules.yaml]
scrape_configs: [{job_name: weft, scrape_interval: 500ms, static_configs: [{targets: ["node1:9478", "node2:9478"]}]}]
`

const prometheusAPI = "http://127.0.0.1:9090/api/v1/"

// query returns the labels of each series that Prometheus finds. A value that is not a number would draw nothing.
func query(t *testing.T, expression string) (found []map[string]string) {
	t.Helper()
	var answer struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]json.RawMessage
			}
		}
	}
	require.NoError(t, json.Unmarshal([]byte(get(t, prometheusAPI+"query?query="+url.QueryEscape(expression))), &answer))
	for _, series := range answer.Data.Result {
		assert.NotRegexp(t, "NaN|Inf", string(series.Value[1]), expression)
		found = append(found, series.Metric)
	}
	return found
}

func awaitSeries(t *testing.T, expression string) {
	t.Helper()
	harness.Await(t, patience, expression, func() bool {
		time.Sleep(100 * time.Millisecond)
		return len(query(t, expression)) > 0
	})
}

// dashboardQueries returns them with their variables filled in, as Grafana would for one host.
func dashboardQueries(t *testing.T, host string) (queries []string) {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, deployed+"grafana-dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$host", host, "$__rate_interval", "5m", "$__range", "3600s")
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets)
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	return queries
}

// A job loses a link, then one of its ranks makes the wrong call. Another job is suspended.
func TestPrometheusAlertsOnAFaultyJob(t *testing.T) {
	t.Parallel()
	servers := debianServers(t)
	sandboxed(t, func() {
		hosts := newCluster(t, 2)
		for _, host := range hosts {
			serve(t, fresh(on(host, "weft", "metrics", "--listen", "0.0.0.0:9478")))
		}
		serve(t, fresh([]string{
			servers + "/usr/bin/prometheus", "--config.file=" + write(t, "/run/prometheus.yml", prometheusConfig),
			"--storage.tsdb.path=/run/prometheus", "--web.listen-address=127.0.0.1:9090",
		}))

		var ranks []*harness.Rank
		var calls []*harness.Communicator
		for i := range 4 {
			rank := startRank(t, hosts[i/2], fmt.Sprint("RANK=", i), "NCCL_WEFT_STALL_TIMEOUT=3s")
			ranks, calls = append(ranks, rank), append(calls, rank.OpenCommunicator(collective.Spec{ID: 1, Size: 4, Rank: i, Hosts: 2}))
		}
		send, receive := harness.Connect(t, ranks[1], ranks[2])
		harness.Transfer(t, send, receive, 1<<20)
		allReduce := collective.Call{Op: "AllReduce", Count: 1024}
		for range 30 {
			for i, c := range calls {
				c.Run(allReduce, time.Duration(1+min(i, 1))*time.Millisecond)
			}
		}
		awaitSeries(t, `weft_sent_bytes_total{rank="1"} >= 2^20 and on () count(weft_collectives_total == 30) == 4`)
		assert.Empty(t, query(t, `ALERTS{alertname!="WeftSlowRank"}`))

		// A counter has a rate only if Prometheus has seen it both before and after it rose.
		awaitSeries(t, `weft_rail_tcp_packets_total and on () weft_rail_delivery_seconds_total`)
		harness.Transfer(t, send, receive, 4<<20)
		awaitSeries(t, `rate(weft_rail_tcp_packets_total[5m]) > 0 and on () rate(weft_rail_delivery_seconds_total[5m]) > 0`)

		hosts[0].Run("ip", "link", "set", "eth0", "down")
		harness.Transfer(t, send, receive, 4<<20)
		harness.StaysPending(t, 0, receive.Message(8))
		startRank(t, hosts[1]).Stop()
		for i, c := range calls {
			if allReduce.Count = 1024; i == 3 {
				allReduce.Count = 7
			}
			c.Call(allReduce)
		}
		awaitSeries(t, `ALERTS{alertname="WeftFailover", alertstate="firing", host="node1", rail="eth0"}`)
		awaitSeries(t, `ALERTS{alertname="WeftLinkDown", host="node1", rail="eth0"}`)
		awaitSeries(t, `ALERTS{alertname="WeftJobStuck", alertstate="firing"}`)
		assert.Contains(t, get(t, prometheusAPI+"alerts"), "A job waits for rank 3 on node2 (cause: mismatch)")
		assert.NotRegexp(t, `"health":"err"`, get(t, prometheusAPI+"rules"))

		for _, expression := range dashboardQueries(t, ".*") {
			awaitSeries(t, expression)
		}
		for _, expression := range dashboardQueries(t, "elsewhere") {
			assert.Empty(t, query(t, expression), expression)
		}
		assert.Contains(t, get(t, prometheusAPI+"label/host/values?match[]=weft_up"), `["node1","node2"]`)

		// A query may find data though one of its names is wrong. This job has no RDMA.
		names := regexp.MustCompile(`weft_\w+`).FindAllString(read(t, deployed+"prometheus-rules.yaml")+read(t, deployed+"grafana-dashboard.json"), -1)
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			assert.Contains(t, read(t, prefix+"/share/doc/weft/docs/metrics.md"), "`"+name+"`")
			if !strings.Contains(name, "rdma") {
				awaitSeries(t, name)
			}
		}
	})
}
