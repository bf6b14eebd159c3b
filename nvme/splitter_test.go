package nvme

import (
	"bytes"
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme/internal/block"
)

func openQueue(t testing.TB, d *fakeDriver) (*Queue, []byte) {
	dev := d.device(t)
	q, err := dev.NewQueue()
	require.NoError(t, err)
	b, err := dev.Alloc(1 << 20)
	require.NoError(t, err)
	return q, b
}

// runAll returns the errors of commands, in their order.
func runAll(t *testing.T, q *Queue, commands ...Command) []error {
	for i := range commands {
		commands[i].Tag = uint64(i)
	}
	_, err := q.Submit(commands)
	require.NoError(t, err)
	errs := make([]error, len(commands))
	for left := len(commands); left > 0; {
		require.False(t, q.Arm(), "Wait would hang")
		var done [1]Completion
		if q.Poll(done[:]) == 1 {
			errs[done[0].Tag] = done[0].Err
			left--
		}
	}
	require.True(t, q.Arm())
	return errs
}

func TestWhatReachesTheDevice(t *testing.T) {
	const write, flush, zeroes, discard = block.Write, block.Flush, block.WriteZeroes, block.Discard
	able := func(i *block.Info) { i.FUA, i.Discard, i.WriteZeroes = true, true, true }
	for name, test := range map[string]struct {
		adjust  func(*block.Info)
		command Command
		want    []block.Op
		fuas    int
	}{
		"a long write":          {nil, Command{Op: Write}, []block.Op{write, write, write}, 0},
		"FUA on each piece":     {able, Command{Op: Write, FUA: true}, []block.Op{write, write, write}, 3},
		"FUA by a flush":        {nil, Command{Op: Write, FUA: true}, []block.Op{write, write, write, flush}, 0},
		"FUA without a cache":   {func(i *block.Info) { i.WriteCache = false }, Command{Op: Write, FUA: true}, []block.Op{write, write, write}, 0},
		"durable zeroes":        {able, Command{Op: WriteZeroes, FUA: true}, []block.Op{zeroes, zeroes, flush}, 0},
		"zeroes by writing":     {nil, Command{Op: WriteZeroes, FUA: true}, []block.Op{write, write, write, flush}, 0},
		"a long discard":        {able, Command{Op: Discard}, []block.Op{discard, discard}, 0},
		"a discard that is not": {nil, Command{Op: Discard}, []block.Op{flush}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			d := newFake(plainInfo)
			if test.adjust != nil {
				test.adjust(&d.info)
			}
			var (
				got  []block.Op
				fuas int
			)
			d.outcome = func(c block.Command) error {
				if got = append(got, c.Op); c.FUA {
					fuas++
				}
				return nil
			}
			q, b := openQueue(t, d)
			test.command.Data, test.command.Length = b[:20480], 20480
			require.NoError(t, runAll(t, q, test.command)[0])
			assert.Equal(t, test.want, got)
			assert.Equal(t, test.fuas, fuas)
		})
	}
}

func TestRefusedEraseIsStoodInFor(t *testing.T) {
	d := newFake(plainInfo)
	d.info.Discard, d.info.WriteZeroes = true, true
	d.outcome = func(c block.Command) error {
		if c.Length > 0 {
			return block.StatusInvalidOpcode
		}
		return nil
	}
	const n = 1 << 17
	copy(d.disk, bytes.Repeat([]byte{1}, n+1))
	q, _ := openQueue(t, d)
	errs := runAll(t, q, Command{Op: WriteZeroes, Length: n}, Command{Op: Discard, Offset: 2 * n, Length: n})
	require.NoError(t, errors.Join(errs...))
	assert.Equal(t, n, bytes.IndexByte(d.disk, 1))
}

func TestFailedPieceEndsOnlyItsCommand(t *testing.T) {
	d := newFake(plainInfo)
	d.outcome = func(c block.Command) error {
		assert.NotEqual(t, block.Flush, c.Op, "a failed write needs no flush")
		if c.Offset == 16384 {
			return block.StatusWriteFault
		}
		return nil
	}
	q, b := openQueue(t, d)
	errs := runAll(t, q, Command{Op: Write, Data: b, FUA: true}, Command{Op: Write, Data: b, Offset: 1 << 20})
	assert.Equal(t, []error{block.StatusWriteFault, nil}, errs)
}

func TestTimeoutEndsTheCommandsBehindIt(t *testing.T) {
	d := newFake(plainInfo)
	sent := 0
	d.outcome = func(block.Command) error { sent++; return block.StatusTimeout }
	q, b := openQueue(t, d)
	c := Command{Op: Write, Data: b}
	_, err := q.Submit([]Command{c}) // takes every tag
	require.NoError(t, err)
	_, err = q.Submit([]Command{c, c, c})
	require.NoError(t, err)
	var done [1]Completion
	for range 4 {
		for q.Poll(done[:]) == 0 {
			require.False(t, q.Arm())
		}
		assert.ErrorIs(t, done[0].Err, os.ErrDeadlineExceeded)
	}
	assert.Equal(t, plainInfo.Depth, sent)
}

func TestFailedFlushFailsAnEmulatedFUA(t *testing.T) {
	d := newFake(plainInfo)
	d.outcome = func(c block.Command) error {
		if c.Op == block.Flush {
			return block.StatusCapacityExceeded
		}
		return nil
	}
	q, b := openQueue(t, d)
	assert.ErrorIs(t, runAll(t, q, Command{Op: Write, Data: b[:512], FUA: true})[0], syscall.ENOSPC)
}

func TestNeitherFormAllocates(t *testing.T) {
	q, b := openQueue(t, newFake(plainInfo))
	commands := []Command{{Op: Read, Data: b[:512]}, {Op: Write, Data: b[:65536], FUA: true}}
	done, p := make([]Completion, 2), make([]byte, 20000)
	var failed error
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		open, err := q.Submit(commands)
		for open > 0 {
			open -= q.Poll(done)
		}
		_, readErr := q.device.ReadAt(p, 1)
		_, writeErr := q.device.WriteAt(p, 1)
		failed = errors.Join(failed, err, readErr, writeErr)
	}))
	assert.NoError(t, failed)
}

// BenchmarkQueue is the cost of this package for each command, with that of the fake.
func BenchmarkQueue(b *testing.B) {
	d := newFake(plainInfo)
	d.info.Depth = 32
	q, buffer := openQueue(b, d)
	commands, done := make([]Command, 32), make([]Completion, 32)
	for i := range commands {
		commands[i] = Command{Op: Read, Data: buffer[:512]}
	}
	for b.Loop() {
		if n, _ := q.Submit(commands); q.Poll(done) != n {
			b.Fatal("commands were lost")
		}
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(commands)), "ns/command")
}
