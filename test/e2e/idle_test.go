//go:build linux

package e2e

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
)

// cpuTime reads the clock that clock_getcpuclockid(3) would name.
func (p *process) cpuTime(t *testing.T) time.Duration {
	t.Helper()
	const schedulerClock = 2
	var used unix.Timespec
	require.NoError(t, unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|schedulerClock), &used))
	return time.Duration(used.Nano())
}

func TestIdleServerSleeps(t *testing.T) {
	t.Parallel()
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		hello := r.start(t, "hello", "--listen", ":80")
		require.NoError(t, r.get(t, "/", 64<<10).Body.Close()) // the connection stays open
		time.Sleep(500 * time.Millisecond)

		start, before := time.Now(), hello.cpuTime(t)
		time.Sleep(sized(5*time.Second, 2*time.Second))
		percent := 100 * float64(hello.cpuTime(t)-before) / float64(time.Since(start))
		t.Logf("%.3f%% of a core", percent)
		if l.dpdk { // a device without interrupts is polled on a timer
			assert.Less(t, percent, 50.0, "it spins")
		} else {
			assert.Less(t, percent, 1.0)
		}
		assert.Equal(t, greeting, curl(t, r.client.Namespace, duetURL), "it wakes again")
	})
}
