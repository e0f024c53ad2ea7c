package cluster

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOpenMPIsListNamesTheFirstNodeAfterMpiruns(t *testing.T) {
	for list, first := range map[string][]string{
		"login,node[1:4,2]@0(3)":           {"node4"},
		"gpu[3:0,7-9]@0(4)":                {"gpu007"},
		"ip-[2:10]-0-0-1,ip-[2:10]-0-0-12": {"ip-10-0-0-12"},
		"login,alpha,beta@0(3)":            {"alpha"},
		"login@0":                          nil,
		"login,node[1:":                    nil,
		"":                                 nil,
	} {
		assert.Equal(t, first, firstRemoteNode(list), list)
	}
}
