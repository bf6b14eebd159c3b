//go:build dpdk && linux && cgo

package dpdk

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

func TestFramesThatTheDeviceRefusesAreCounted(t *testing.T) {
	tap := testrig.Namespace(t).Device("tap0")
	l := keepOpen(t, tap.Namespace, tapDevice, options)
	require.NoError(t, tap.SetUp(false))
	q := l.Queues()[0]
	for range 3 {
		clear(q.Stage(60, nic.Offload{}))
	}
	_, err := q.Flush()
	require.NoError(t, err)
	assert.EqualValues(t, 3, l.(driver.DropCounter).Drops()[driver.DropTransmitError])
}
