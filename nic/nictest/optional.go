package nictest

import (
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver"
)

// carrier skips the test unless the link has one, and waits until it is up.
func (f *fixture) carrier() driver.Carrier {
	c, ok := f.Link.(driver.Carrier)
	if !ok {
		f.Skip("the link does not report its carrier")
	}
	f.until("the link to be up", c.Up)
	return c
}

func testCarrier(f *fixture) {
	c := f.carrier()
	isDown := func() bool { return !c.Up() }
	if f.SetUp != nil {
		require.NoError(f, f.SetUp(false))
		f.until("the link to be down", isDown)
		require.NoError(f, f.SetUp(true))
		f.until("the link to be up again", c.Up)
	}
	if f.Remove != nil {
		require.NoError(f, f.Remove())
		f.until("a removed link to be down", isDown)
	}
}

func testCarrierEndsWithClose(f *fixture) {
	c := f.carrier()
	asked := background(func() error {
		for deadline := time.Now().Add(patience); c.Up() && time.Now().Before(deadline); {
			f.drops()
			time.Sleep(10 * time.Microsecond)
		}
		return nil
	})
	require.NoError(f, f.closeLink())
	require.False(f, c.Up())
	require.Zero(f, f.drops())
	require.NoError(f, f.await("Up to return", asked))
}

// The descriptor is readable for as long as any frame is left, and no longer.
func testDescriptor(f *fixture) {
	if _, ok := f.queue.(driver.Pollable); !ok {
		f.Skip("the queue has no descriptor")
	}
	f.inject(f.inbound(0, 0, minFrame), f.inbound(0, 1, minFrame))
	for range 2 {
		f.until("a frame, and the descriptor to say so", func() bool { return f.isReadable() && len(f.poll(f.queue, 1)) == 1 })
	}
	f.until("the descriptor to fall silent", func() bool { return !f.isReadable() || len(f.poll(f.queue, 1)) > 0 })
	require.Empty(f, f.poll(f.queue, 1))
}

func (f *fixture) isReadable() bool {
	fds := []unix.PollFd{{Fd: int32(f.queue.(driver.Pollable).Descriptor()), Events: unix.POLLIN}}
	n, _ := unix.Poll(fds, 0)
	return n == 1 && fds[0].Revents == unix.POLLIN
}

// drops returns nil if the link counts none.
func (f *fixture) drops() map[driver.DropReason]uint64 {
	if counter, ok := f.Link.(driver.DropCounter); ok {
		return counter.Drops()
	}
	return nil
}
