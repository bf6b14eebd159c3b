package nvmetest

import (
	"io"
	"math"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/block"
)

func testInfo(t *testing.T, target Target) {
	dev := target.open(t)
	info := dev.Info()
	t.Logf("%+v", info)
	if target.BlockSize != 0 {
		assert.Equal(t, target.BlockSize, dev.BlockSize())
	}
	assert.Contains(t, []string{"pci", "tcp", "vhost-user", "file"}, info.Transport)
	assert.Zero(t, dev.Size()%int64(dev.BlockSize()))
	assert.False(t, info.ReadOnly)
}

func testBounds(t *testing.T, target Target) {
	dev := target.open(t)
	size := dev.Size()
	last := newRandomSource(1).bytes(100)
	write(t, dev, last, size-100)

	for _, off := range []int64{-1, size - 99, size, math.MaxInt64} {
		n, err := dev.WriteAt(make([]byte, 100), off)
		assert.Zero(t, n)
		assert.ErrorIs(t, err, block.StatusOutOfRange)
		assert.ErrorContains(t, err, "out of range")
		assert.ErrorIs(t, dev.WriteZeroes(off, 100), block.StatusOutOfRange)
		assert.ErrorIs(t, dev.Discard(off, 100), block.StatusOutOfRange)
	}
	assert.ErrorIs(t, dev.Discard(0, -1), block.StatusOutOfRange)

	p := make([]byte, 200)
	n, err := dev.ReadAt(p, size-100)
	assert.Equal(t, io.EOF, err)
	assert.Equal(t, last, p[:n])
	n, err = dev.ReadAt(p, math.MaxInt64)
	assert.Equal(t, io.EOF, err)
	assert.Zero(t, n)
	_, err = dev.ReadAt(p, -1)
	assert.ErrorIs(t, err, block.StatusOutOfRange)
	write(t, dev, nil, size)
}

func testBadCommands(t *testing.T, target Target) {
	dev := target.open(t)
	q, size := newQueue(t, dev), dev.BlockSize()
	b := alloc(t, dev, 2*size)
	for name, test := range map[string]struct {
		command nvme.Command
		status  block.Status
	}{
		"unknown op":       {nvme.Command{Op: 99}, block.StatusInvalidOpcode},
		"no data":          {nvme.Command{Op: nvme.Read}, block.StatusInvalidField},
		"foreign memory":   {nvme.Command{Op: nvme.Read, Data: make([]byte, size)}, block.StatusInvalidField},
		"unaligned memory": {nvme.Command{Op: nvme.Read, Data: b[8:][:size]}, block.StatusInvalidField},
		"part of a block":  {nvme.Command{Op: nvme.Write, Data: b[:size-1]}, block.StatusInvalidField},
		"unaligned offset": {nvme.Command{Op: nvme.Write, Data: b, Offset: 1}, block.StatusInvalidField},
		"no length":        {nvme.Command{Op: nvme.Discard}, block.StatusInvalidField},
		"across the end":   {nvme.Command{Op: nvme.Read, Data: b, Offset: dev.Size() - int64(size)}, block.StatusOutOfRange},
		"before the start": {nvme.Command{Op: nvme.Read, Data: b, Offset: -int64(size)}, block.StatusOutOfRange},
		"overflow":         {nvme.Command{Op: nvme.WriteZeroes, Offset: 1 << 62, Length: 1 << 62}, block.StatusOutOfRange},
	} {
		good := nvme.Command{Op: nvme.Read, Data: b, Tag: math.MaxUint64}
		n, err := q.Submit([]nvme.Command{good, test.command, good})
		require.Equal(t, 1, n, name)
		assert.ErrorIs(t, err, test.status, name)
		assert.Equal(t, []nvme.Completion{{Tag: good.Tag}}, await(t, q, 4), name)
	}
}

func testFullQueue(t *testing.T, target Target) {
	target.Config.Depth = 16
	dev := target.open(t)
	q, depth, size := newQueue(t, dev), dev.Info().Depth, dev.BlockSize()
	b := alloc(t, dev, (depth+1)*size)
	commands := make([]nvme.Command, depth+1)
	for i := range commands {
		commands[i] = nvme.Command{Op: nvme.Read, Offset: int64(i * size), Data: b[i*size:][:size], Tag: uint64(i)}
	}
	// Several rounds, so that the rings wrap.
	for range 5 {
		n, err := q.Submit(commands)
		require.Equal(t, depth, n)
		require.ErrorIs(t, err, nvme.ErrQueueFull)
		seen := map[uint64]bool{}
		for len(seen) < depth {
			for _, c := range await(t, q, 3) {
				require.NoError(t, c.Err)
				require.False(t, seen[c.Tag], "tag %d completed twice", c.Tag)
				seen[c.Tag] = true
			}
		}
	}
	submit(t, q, commands[:depth]...)
	require.NoError(t, q.Close(), "with commands open")
	_, err := q.Submit(commands)
	assert.ErrorIs(t, err, os.ErrClosed)
}

func testEveryQueue(t *testing.T, target Target) {
	target.Config.Queues = 3
	dev := target.open(t)
	size := dev.BlockSize()
	b := alloc(t, dev, size)
	for round := range 2 {
		want := newRandomSource(round).bytes(dev.Info().Queues * size)
		var queues []*nvme.Queue
		for range dev.Info().Queues {
			queues = append(queues, newQueue(t, dev))
		}
		_, err := dev.NewQueue()
		assert.ErrorIs(t, err, syscall.EBUSY)
		assert.ErrorIs(t, dev.Sync(), syscall.EBUSY)
		for i, q := range queues {
			copy(b, want[i*size:])
			require.NoError(t, run(t, q, nvme.Command{Op: nvme.Write, Offset: int64(i * size), Data: b}))
		}
		for _, q := range queues {
			require.NoError(t, q.Close())
		}
		sameBytes(t, want, read(t, dev, 0, len(want)), 0)
	}
}

func testReadOnly(t *testing.T, target Target) {
	dev := target.open(t)
	want := newRandomSource(2).bytes(8192)
	write(t, dev, want, 0)
	target.verify(t, dev, want)

	target.Config.ReadOnly = true
	dev = target.open(t)
	assert.True(t, dev.Info().ReadOnly)
	_, err := dev.WriteAt([]byte{1}, 0)
	assert.ErrorIs(t, err, syscall.EROFS)
	assert.ErrorIs(t, dev.WriteZeroes(0, 4096), syscall.EROFS)
	assert.ErrorIs(t, dev.Discard(0, 4096), syscall.EROFS)
	q := newQueue(t, dev)
	_, err = q.Submit([]nvme.Command{{Op: nvme.Discard, Length: 4096}})
	assert.ErrorIs(t, err, syscall.EROFS)
	require.NoError(t, q.Close())
	target.verify(t, dev, want)
}

func testSecondOpener(t *testing.T, target Target) {
	first := target.open(t)
	second, err := target.Config.Open(target.URL)
	if !assert.Error(t, err) {
		require.NoError(t, second.Close())
	}
	read(t, first, 0, 1)
	require.NoError(t, first.Close())
	read(t, target.open(t), 0, 1)
}

func testCloseRacesCalls(t *testing.T, target Target) {
	const callers = 8
	dev := target.open(t)
	started, ended := make(chan struct{}, callers), make(chan error, callers)
	for i := range callers {
		go func() {
			p, call := make([]byte, 5000), dev.ReadAt
			if i%2 == 0 {
				call = dev.WriteAt
			}
			_, err := call(p, int64(i*len(p)))
			started <- struct{}{}
			for err == nil {
				_, err = call(p, int64(i*len(p)))
			}
			ended <- err
		}()
	}
	for range callers {
		within(t, started, "a call")
	}
	require.NoError(t, dev.Close())
	for range callers {
		assert.ErrorIs(t, within(t, ended, "a call"), os.ErrClosed)
	}
	assert.ErrorIs(t, dev.Close(), os.ErrClosed)
	_, err := dev.NewQueue()
	assert.ErrorIs(t, err, os.ErrClosed)
	_, err = dev.Alloc(1)
	assert.ErrorIs(t, err, os.ErrClosed)
}
