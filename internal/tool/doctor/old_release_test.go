package doctor_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/doctor"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/doctor/snapshot"
)

func TestASnapshotOfTheLastReleaseOpensWhole(t *testing.T) {
	root, release, err := snapshot.Open("testdata/release-0.2.0.tar.gz")
	require.NoError(t, err)
	defer release()
	strict := json.NewDecoder(strings.NewReader(root.Text(probe.SavedPath)))
	strict.DisallowUnknownFields()
	require.NoError(t, strict.Decode(&probe.Facts{}), "a stored field is lost")

	facts, err := probe.Saved(root, nil)
	require.NoError(t, err)
	assert.Equal(t, "net", facts.Weft.Startup.Fabric)
	hostCase{
		findings: "problem bootstrap, warning mistyped, warning protocol",
		output:   texts("weft doctor on node1", "version 0.2.0, back end ofi", "eth0 10.9.0.5", "narrowed NCCL_PROTO", "Set NCCL_SOCKET_IFNAME=eth0"),
	}.check(t, doctor.Check(root, facts))
}
