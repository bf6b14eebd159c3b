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

func caseNames(cases []Case) (names []string) {
	for _, c := range cases {
		names = append(names, c.Name)
	}
	return names
}

func TestSelectByGroupAndPattern(t *testing.T) {
	chosen, err := Select(Cases(&Workspace{}), []string{"storage", "redis-*-1000"}, []string{"shared-*", "ganesha"})
	require.NoError(t, err)
	assert.Equal(t, []string{"redis-get-1000", "redis-set-1000", "nfs-write"}, caseNames(chosen))
	assert.Equal(t, []string{"shared-xdp", "shared-tap"}, chosen[0].Names())
}

func TestNoNameIsTakenTwice(t *testing.T) {
	all := Cases(&Workspace{})
	for _, c := range all {
		chosen, err := Select(all, []string{c.Name}, nil)
		require.NoError(t, err)
		assert.Equal(t, []string{c.Name}, caseNames(chosen))
	}
}

func TestWhatIsNotInstalledIsLeftOutAndNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	memory, err := Select(Cases(&Workspace{bin: "/built"}), []string{"memory", "connect"}, nil)
	require.NoError(t, err)
	cases, leftOut := Installed(memory)
	require.Equal(t, []string{"memory"}, caseNames(cases))
	assert.Equal(t, []string{"xdp", "tap", "kernel"}, cases[0].Names())
	assert.Contains(t, cases[0].Notes, "redis was left out, as redis-server is not on PATH")
	assert.Contains(t, leftOut, "Left out, in whole or part: connect. wrk is not on PATH; install it (on Debian: apt install wrk)")
}
