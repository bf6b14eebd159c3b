package fdwait

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestWaitEndsAtARingAnArmOrClose(t *testing.T) {
	readable, err := unix.Eventfd(1, unix.EFD_CLOEXEC)
	require.NoError(t, err)
	defer func() { _ = unix.Close(readable) }()
	w, err := New(readable)
	require.NoError(t, err)

	w.Ring()
	require.NoError(t, w.Wait())
	go w.Ring()
	require.NoError(t, w.Wait())
	require.True(t, w.Arm())
	require.NoError(t, w.Wait())
	go func() { _ = w.Close() }()
	require.ErrorIs(t, w.Wait(), net.ErrClosed, "each Ring and Arm ends only one Wait")
}
