package site

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/test/internal/harness"
)

const kubernetesRelease = "1.34"

const kubeconfig = `
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
users: [{name: test, user: {token: test}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
`

// kubernetes is a real API server and the real controllers, which make pods of weft's manifests. No container runtime
// can run here, so the test starts each pod's command itself, as its spec says.
type kubernetes struct {
	t                    *testing.T
	etcd, server, client string // their packages
}

func findKubernetes(t *testing.T) kubernetes {
	t.Helper()
	return kubernetes{
		t: t, etcd: harness.CondaPackage(t, "etcd", "3.4"),
		server: harness.CondaPackage(t, "kubernetes-server", kubernetesRelease), client: harness.CondaPackage(t, "kubernetes-client", kubernetesRelease),
	}
}

func (k kubernetes) start() {
	k.t.Helper()
	write(k.t, "/run/.kube/config", kubeconfig)
	serve(k.t, fresh([]string{k.etcd + "/bin/etcd", "--data-dir=/run/etcd"}))
	// The server makes its own key before it reads that of the service accounts, so one can serve as both.
	serve(k.t, fresh([]string{
		k.server + "/bin/kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--advertise-address=10.9.0.100", "--bind-address=127.0.0.1",
		"--cert-dir=/run/keys", "--service-account-key-file=/run/keys/apiserver.key", "--service-account-signing-key-file=/run/keys/apiserver.key",
		"--service-account-issuer=test", "--token-auth-file=" + write(k.t, "/run/tokens", "test,test,test,system:masters\n"),
	}))
	harness.Await(k.t, patience, "the API server", func() bool { return k.shell("sleep 0.5; kubectl get --raw /readyz").status == 0 })
	serve(k.t, fresh([]string{
		k.server + "/bin/kube-controller-manager", "--kubeconfig=/run/.kube/config", "--leader-elect=false", "--secure-port=0",
		"--controllers=job,daemonset,serviceaccount,endpointslice",
	}))
	harness.Await(k.t, patience, "the controllers", func() bool { return k.shell("sleep 0.5; kubectl get serviceaccount default").status == 0 })
}

func (k kubernetes) shell(script string) outcome {
	k.t.Helper()
	return shell(k.t, "set -eo pipefail; PATH=$PATH:$CLIENT/bin; "+script, "CLIENT="+k.client)
}

// must runs a script, which may not even warn.
func (k kubernetes) must(script string) string {
	k.t.Helper()
	done := k.shell(script)
	require.True(k.t, done.status == 0 && done.stderr == "", "%s: %v", script, done)
	return done.stdout
}

// pod is what the test needs of one.
type pod struct {
	Metadata struct {
		Name                string
		Labels, Annotations map[string]string
	}
	Spec struct {
		HostNetwork, HostPID bool
		Containers           [1]struct {
			Image   string
			Command []string
			Env     []struct {
				Name, Value string
				ValueFrom   struct{ FieldRef struct{ FieldPath string } }
			}
			SecurityContext struct {
				Capabilities           struct{ Add, Drop []string }
				ReadOnlyRootFilesystem bool
			}
		}
	}
}

// pods waits until a controller has made them, and returns them in the order of their names.
func (k kubernetes) pods(application string, count int) []pod {
	k.t.Helper()
	var list struct{ Items []pod }
	harness.Await(k.t, patience, "the pods of "+application, func() bool {
		require.NoError(k.t, json.Unmarshal([]byte(k.must("kubectl get pods -o json -l app.kubernetes.io/name="+application)), &list))
		return len(list.Items) == count
	})
	return list.Items
}

// report tells the API server what a kubelet would.
func (k kubernetes) report(p pod, status string) {
	k.t.Helper()
	k.must(fmt.Sprintf(`kubectl patch pod %s --subresource status --type merge --patch '{"status": %s}'`, p.Metadata.Name, status))
}

var metadataField = regexp.MustCompile(`^metadata\.(labels|annotations)\['(.*)'\]$`)

// command prepares the pod's container: its command, its variables and its capabilities, on a read-only root.
func (p pod) command(t *testing.T, network *harness.Host) *exec.Cmd {
	t.Helper()
	container := p.Spec.Containers[0]
	require.Equal(t, "weft:"+config.Release, container.Image)
	require.Equal(t, []string{"ALL"}, container.SecurityContext.Capabilities.Drop)
	capabilities := strings.ToLower(strings.Join(slices.Concat([]string{"-all"}, container.SecurityContext.Capabilities.Add), ",+"))
	var wrapper []string
	if !p.Spec.HostPID {
		wrapper = []string{"unshare", "--pid", "--kill-child", "--mount-proc"}
	}
	if container.SecurityContext.ReadOnlyRootFilesystem {
		wrapper = append(wrapper, "sh", "-c", `mount -o remount,bind,ro / && mount -o remount,bind,ro /run && exec "$@"`, "sh")
	}
	cmd := fresh(on(network, slices.Concat(wrapper, []string{"setpriv", "--inh-caps=-all", "--bounding-set=" + capabilities}, container.Command)...))
	cmd.Env = []string{cmd.Env[0], "LD_LIBRARY_PATH=" + prefix + "/lib"}
	for _, variable := range container.Env {
		if path := variable.ValueFrom.FieldRef.FieldPath; path != "" {
			field := metadataField.FindStringSubmatch(path)
			require.NotNil(t, field, path)
			variable.Value = map[string]map[string]string{"labels": p.Metadata.Labels, "annotations": p.Metadata.Annotations}[field[1]][field[2]]
			require.NotEmpty(t, variable.Value, path)
		}
		cmd.Env = append(cmd.Env, variable.Name+"="+variable.Value)
	}
	return cmd
}

func TestKubernetes(t *testing.T) {
	t.Parallel()
	k := findKubernetes(t)
	sandboxed(t, func() {
		hosts := newCluster(t, 3)
		k.start()
		k.daemonSetSeesOtherPods(hosts)
		k.jobFailsOnABadNode(hosts)
	})
}

// Here each of the hosts stands for a pod's own network.
func (k kubernetes) daemonSetSeesOtherPods(networks cluster) {
	t := k.t
	k.must(`kubectl create -f - <<<'{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node1"}}'
		kubectl taint node node1 node.kubernetes.io/not-ready- nvidia.com/gpu=present:NoSchedule
		kubectl apply --validate=strict -f ` + deployed + "kubernetes-metrics.yaml")
	exporter := k.pods("weft-metrics", 1)[0]
	serve(t, exporter.command(t, networks[0]))

	var ranks []*harness.Rank
	for i, network := range networks[1:] {
		wrapper := append([]string{"unshare", "--pid", "--kill-child", "--mount-proc"}, asUser(1000+i)...)
		rank := harness.RankSpec{Host: network, Wrapper: wrapper, Library: library}.Start(t)
		t.Cleanup(rank.Kill)
		ranks = append(ranks, rank)
	}
	require.NoError(t, unix.Kill(childOf(t, ranks[1].PID()), unix.SIGSTOP))
	awaitPage(t, "http://node1:"+exporter.Metadata.Annotations["prometheus.io/port"]+"/metrics",
		`(?s)weft_stopped\{host="node3",[^}]*pid="1"[^}]*\} 1\n.*weft_up\{host="node2",[^}]*pid="1"[^}]*\} 1\n`)

	refused := shell(t, "setpriv --inh-caps=-all --bounding-set=-sys_ptrace weft metrics --containers")
	assert.Equal(t, outcome{1, "", "weft: looking into containers takes root, with CAP_SYS_ADMIN and CAP_SYS_PTRACE\n"}, refused)
}

func (k kubernetes) jobFailsOnABadNode(nodes cluster) {
	t := k.t
	k.must(`sed '/# nodes$/s/2/3/' ` + deployed + "kubernetes-acceptance.yaml | kubectl apply --validate=strict -f -")
	pods := k.pods("weft-accept", len(nodes))
	first := k.must("kubectl get pods -o name -l job-name=weft-accept,batch.kubernetes.io/job-completion-index=0")
	assert.Equal(t, "pod/"+pods[0].Metadata.Name+"\n", first)

	unplug(nodes[1])
	var commands []*exec.Cmd
	for i, p := range pods {
		require.True(t, p.Spec.HostNetwork)
		k.report(p, fmt.Sprintf(`{"phase": "Running", "podIPs": [{"ip": "10.9.0.%d"}]}`, i+1))
		commands = append(commands, p.command(t, nodes[i]))
	}
	// The cluster's DNS serves what is in the Service's endpoints, but only some time after the pods have started.
	var records string
	harness.Await(t, patience, "the pods' names", func() bool {
		records = k.must(`kubectl get endpointslices -l kubernetes.io/service-name=weft-accept ` +
			`-o jsonpath='{range .items[*].endpoints[?(@.conditions.ready==true)]}{.addresses[0]} {.hostname}.weft-accept{"\n"}{end}'`)
		return strings.Count(records, "\n") == len(pods)
	})
	serve(t, exec.Command("sh", "-c", `sleep 1; echo "$0" >>/run/hosts`, records))

	outcomes := together(t, commands...)
	assert.Contains(t, outcomes[0].stdout, unplugged(nodes[1]), outcomes)

	// The first pod must outlive another that fails, and no pod may start again.
	for i := range slices.Backward(pods) {
		require.Equal(t, 1, outcomes[i].status, outcomes[i])
		assert.Empty(t, k.must("kubectl get job weft-accept -o jsonpath={.status.conditions}"))
		k.report(pods[i], `{"phase": "Failed"}`)
		k.must(fmt.Sprint("kubectl wait job weft-accept --for=jsonpath={.status.failed}=", len(pods)-i))
	}
	k.must("kubectl wait job weft-accept --for=condition=Failed")
}
