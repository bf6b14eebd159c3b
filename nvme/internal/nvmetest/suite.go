package nvmetest

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme"
)

var (
	seeds = flag.Int("nvme.seeds", 1, "seeds of each random workload")
	kills = flag.Int("nvme.kills", 2, "restarts of the target")
)

// patience is how long the suite waits for what should take no time.
const patience = 2 * time.Minute

// A Target is a writable device to test. The suite opens and closes it many
// times. A test whose hook is nil is left out. Hooks run on the test's goroutine.
type Target struct {
	URL    string
	Config nvme.Config
	// BlockSize is what the device must report, unless it is zero. Run the
	// suite once for each size that the target can have.
	BlockSize int
	// Light cuts the work to about an eighth, for a guest under emulation.
	Light bool
	// Shared says that the transport cannot refuse a second opener.
	Shared bool

	// ReadBack fills p from off through the other side. The device is closed meanwhile.
	ReadBack func(p []byte, off int64) error
	// Restart kills the target, with commands open, and starts it again.
	Restart func()
	// Freeze makes the target stop answering until thaw is called.
	Freeze func() (thaw func())
}

// Run runs the suite.
func Run(t *testing.T, target Target) {
	for _, test := range []struct {
		name    string
		run     func(*testing.T, Target)
		applies bool
	}{
		{"Info", testInfo, true},
		{"Bounds", testBounds, true},
		{"BadCommands", testBadCommands, true},
		{"FullQueue", testFullQueue, true},
		{"EveryQueue", testEveryQueue, true},
		{"Waiting", testWaiting, true},
		{"BlockingModel", testBlockingModel, true},
		{"QueueModel", testQueueModel, true},
		{"Neighbours", testNeighbours, true},
		{"ReadOnly", testReadOnly, true},
		{"CloseRacesCalls", testCloseRacesCalls, true},
		{"SecondOpener", testSecondOpener, !target.Shared},
		{"Restart", testRestart, target.Restart != nil},
		{"Silence", testSilence, target.Freeze != nil},
	} {
		if test.applies {
			t.Run(test.name, func(t *testing.T) { test.run(t, target) })
		}
	}
}

func (target Target) open(t *testing.T) *nvme.Device {
	t.Helper()
	dev, err := target.Config.Open(target.URL)
	require.NoError(t, err)
	t.Cleanup(func() { _ = dev.Close() }) // some tests have closed it
	return dev
}

// scale is n, or less for a Light target.
func (target Target) scale(n int) int {
	if target.Light {
		return n / 8
	}
	return n
}

// span is how much of dev the workloads use.
func (target Target) span(dev *nvme.Device) int {
	return int(min(int64(target.scale(8<<20)), dev.Size()))
}

// verify closes dev, and checks that it and the other side read want from the start of the disk.
func (target Target) verify(t *testing.T, dev *nvme.Device, want []byte) {
	t.Helper()
	require.NoError(t, dev.Sync())
	sameBytes(t, want, read(t, dev, 0, len(want)), 0)
	require.NoError(t, dev.Close())
	if target.ReadBack != nil {
		got := make([]byte, len(want))
		require.NoError(t, target.ReadBack(got, 0))
		sameBytes(t, want, got, 0)
	}
}

func read(t *testing.T, dev *nvme.Device, off int64, n int) []byte {
	t.Helper()
	p := make([]byte, n)
	got, err := dev.ReadAt(p, off)
	require.NoError(t, err)
	require.Equal(t, n, got)
	return p
}

func write(t *testing.T, dev *nvme.Device, p []byte, off int64) {
	t.Helper()
	n, err := dev.WriteAt(p, off)
	require.NoError(t, err)
	require.Equal(t, len(p), n)
}

// sameBytes names the first difference, where testify would print megabytes.
func sameBytes(t *testing.T, want, got []byte, off int64) {
	t.Helper()
	if bytes.Equal(want, got) {
		return
	}
	require.Len(t, got, len(want))
	for i := range want {
		if want[i] != got[i] {
			require.Failf(t, "wrong data", "byte %d is %#x, not %#x", off+int64(i), got[i], want[i])
		}
	}
}

// A randomSource gives a workload its choices and its data.
type randomSource struct {
	*rand.Rand
	source *rand.ChaCha8
}

func newRandomSource(seed int) randomSource {
	source := rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)})
	return randomSource{rand.New(source), source}
}

func (d randomSource) bytes(n int) []byte {
	p := make([]byte, n)
	_, _ = d.source.Read(p) // never fails
	return p
}

// length is from 1 to most, and as often short as long.
func (d randomSource) length(most int) int { return 1 + d.IntN(max(most>>d.IntN(12), 1)) }

func newQueue(t *testing.T, dev *nvme.Device) *nvme.Queue {
	t.Helper()
	q, err := dev.NewQueue()
	require.NoError(t, err)
	return q
}

func alloc(t *testing.T, dev *nvme.Device, n int) []byte {
	t.Helper()
	b, err := dev.Alloc(n)
	require.NoError(t, err)
	return b
}

func submit(t *testing.T, q *nvme.Queue, commands ...nvme.Command) {
	t.Helper()
	n, err := q.Submit(commands)
	require.NoError(t, err)
	require.Equal(t, len(commands), n)
}

// await sleeps until q has completions, and returns up to most of them.
func await(t *testing.T, q *nvme.Queue, most int) []nvme.Completion {
	t.Helper()
	done := make([]nvme.Completion, most)
	for {
		if n := q.Poll(done); n > 0 {
			return done[:n]
		}
		if q.Arm() {
			require.NoError(t, q.Wait())
		}
	}
}

// run returns the outcome of one command.
func run(t *testing.T, q *nvme.Queue, c nvme.Command) error {
	t.Helper()
	submit(t, q, c)
	done := await(t, q, 1)[0]
	require.Equal(t, c.Tag, done.Tag)
	return done.Err
}

// within returns what arrives on c, and fails the test if nothing does.
func within[T any](t *testing.T, c <-chan T, what string) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		require.FailNow(t, what+" hangs")
	}
	return v
}
