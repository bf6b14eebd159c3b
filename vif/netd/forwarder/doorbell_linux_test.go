package forwarder

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// ringOften returns how often the bell was given up, with sets times copies epoll watches on its far end.
func ringOften(t *testing.T, sets, copies int) (givenUp int) {
	keep := func(fd int, err error) int {
		require.NoError(t, err)
		t.Cleanup(func() { _ = unix.Close(fd) })
		return fd
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	near, far := keep(ends[0], err), keep(ends[1], err)
	var watched []int
	for range copies {
		watched = append(watched, keep(unix.Dup(far)))
	}
	for range sets {
		set := keep(unix.EpollCreate1(0))
		for _, fd := range watched {
			require.NoError(t, unix.EpollCtl(set, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}))
		}
	}
	b := &doorbell{fd: near, onCostly: func() { givenUp++ }}
	for range 1000 { // many chances, since one ring that seems fair starts the count again
		b.ring()
		_, _ = unix.Read(far, make([]byte, 1))
	}
	return givenUp
}

func TestBellThatIsMadeCostlyFallsSilent(t *testing.T) {
	require.Zero(t, ringOften(t, 1, 1))
	require.Equal(t, 1, ringOften(t, 700, 700), "many times the fair cost, even under the race detector")
}
