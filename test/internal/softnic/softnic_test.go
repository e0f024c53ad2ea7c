package softnic

import (
	"debug/elf"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

func TestMain(m *testing.M) { Main(m) }

func TestTheRulesOfVerbsHold(t *testing.T) {
	program := filepath.Join(t.TempDir(), "rules")
	harness.CompileC(t, "test/internal/softnic/testdata/rules.c", Library(t), "-o", program)
	// Its queues are no longer than was asked.
	host := New(t, WithoutGPUs(BnxtRE, 2)).Hosts[0]
	run := func(t *testing.T, arguments ...string) string {
		command := exec.Command(program, arguments...)
		command.Env = host.Env()
		output, err := command.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	rules := strings.Fields(run(t))
	require.NotEmpty(t, rules)
	for _, rule := range rules {
		t.Run(rule, func(t *testing.T) { run(t, rule) })
	}
	harness.Await(t, harness.Timeout, "the memory of ended processes to be released", func() bool { return len(host.NICs[0].Regions()) == 0 })
}

// NCCL's own transport looks these up, by these versions.
func TestItHasTheSymbolsThatNCCLNeeds(t *testing.T) {
	file, err := elf.Open(Library(t))
	require.NoError(t, err)
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	require.NoError(t, err)
	versions := map[string]string{}
	for _, symbol := range symbols {
		versions[symbol.Name] = symbol.Version
	}
	for version, names := range map[string]string{
		"1.1": `get_device_list free_device_list get_device_name open_device close_device get_async_event ack_async_event query_device query_port
			query_gid query_qp alloc_pd dealloc_pd reg_mr dereg_mr create_cq destroy_cq create_qp modify_qp destroy_qp fork_init event_type_str`,
		"1.8": "reg_mr_iova2", "1.10": "query_ece set_ece", "1.12": "reg_dmabuf_mr", "1.16": "query_port_speed",
	} {
		for name := range strings.FieldsSeq(names) {
			assert.Equal(t, "IBVERBS_"+version, versions["ibv_"+name], name)
		}
	}
}
