package links

import (
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic/driver"
)

func ExampleParse() {
	name, err := Parse(" XDP:eth1\r\n")
	fmt.Println(name, err)
	// Output: xdp:eth1 <nil>
}

func TestParse(t *testing.T) {
	for text, want := range map[string]Name{
		"tap:Duet0":                  {"tap", "Duet0"},
		"Xdp : eth1\r":               {"xdp", "eth1"},
		"DPDK:0000:03:00.0,mtu=9000": {"dpdk", "0000:03:00.0,mtu=9000"},
	} {
		got, err := Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", "eth1", "xdp", "xdp: ", ":eth1", "local", "two\nlines:x"} {
		_, err := Parse(text)
		require.ErrorContains(t, err, "write tap:NAME")
		assert.NotContains(t, err.Error(), "\n")
	}
}

func TestNamesThatCannotBeHeld(t *testing.T) {
	for name, unsupported := range map[Name]bool{{"dpdk", "net_tap0"}: true, {}: false} {
		_, holding := name.Hold(driver.Options{})
		_, resuming := name.Resume(driver.Handover{})
		for _, err := range []error{holding, resuming} {
			require.Error(t, err)
			assert.Equal(t, unsupported, errors.Is(err, errors.ErrUnsupported))
		}
	}
	_, err := Name{}.Open(driver.Options{})
	assert.ErrorContains(t, err, "names no link")
}
