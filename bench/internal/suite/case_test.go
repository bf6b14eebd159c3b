//go:build linux

package suite

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSelect(t *testing.T) {
	all := Cases(&Workspace{})

	chosen, err := Select(all, nil, nil)
	require.NoError(t, err)
	assert.Len(t, chosen, len(all))

	chosen, err = Select(all, []string{"gnet", "ring"}, []string{"xdp", "tap"})
	require.NoError(t, err)
	require.Len(t, chosen, 1, "a case without contestants is left out")
	assert.Equal(t, []string{"xdp", "tap"}, chosen[0].Names())

	_, err = Select(all, []string{"gnat"}, nil)
	assert.ErrorContains(t, err, `no case "gnat"`)
	_, err = Select(all, []string{"http"}, []string{"dpdk"})
	assert.ErrorContains(t, err, `no contestant "dpdk" here; choose from kernel, tap, xdp`)
}

func TestEveryCaseHasAPeer(t *testing.T) {
	for _, c := range Cases(&Workspace{hasDPDK: true}) {
		peers := 0
		for _, contestant := range c.Contestants {
			if contestant.isPeer {
				peers++
			}
		}
		assert.Positive(t, peers, c.Name)
		assert.Less(t, peers, len(c.Contestants), c.Name)
	}
}
