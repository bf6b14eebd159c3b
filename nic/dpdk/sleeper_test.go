//go:build dpdk && linux && cgo

package dpdk

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAnInterruptIsTrustedOnlyWhileItWorks(t *testing.T) {
	line, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(line)
	s, err := newSleeper(wakeByInterrupt, line)
	require.NoError(t, err)
	defer s.close()

	// sleep is a queue's Arm, Wait and Receive, up to the start of its next Arm.
	sleep := func(raised bool, frames int) {
		t.Helper()
		require.True(t, s.arm())
		if raised {
			_, err := unix.Write(line, binary.NativeEndian.AppendUint64(nil, 1))
			require.NoError(t, err)
		}
		giveUp := time.AfterFunc(patience, s.interrupt)
		require.NoError(t, s.wait())
		require.True(t, giveUp.Stop(), "nothing ended the wait")
		s.noteBurst(frames)
		s.clearInterrupt()
	}
	for range 2 * proofsNeeded {
		sleep(false, 1)
		sleep(true, 0)
		require.LessOrEqual(t, s.interval, maxInterval, "it has never announced a frame")
	}
	for range proofsNeeded {
		require.True(t, s.polls())
		sleep(true, 1)
	}
	sleep(true, 1)
	assert.Equal(t, trustedInterval, s.interval)

	sleep(false, 1)
	sleep(false, 0)
	assert.LessOrEqual(t, s.interval, maxInterval, "it has missed a frame")
}
