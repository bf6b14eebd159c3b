//go:build !(dpdk && linux && cgo)

package dpdk

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic/driver"
)

func TestOpenSaysHowToBuildWithDPDK(t *testing.T) {
	_, err := Open("net_tap0", driver.Options{})
	require.ErrorContains(t, err, "built without DPDK")
	require.ErrorContains(t, err, "-tags dpdk")
	require.NotContains(t, err.Error(), "\n")
}
