package pci_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/nvmetest"
	"github.com/duet/duet/nvme/internal/pci"
)

// modelURL reaches what pci.Plug was given. No machine has this domain.
const modelURL = "pci:fffffff0:00:00.0"

func TestConformance(t *testing.T) {
	for shift, options := range map[uint8]string{9: "", 12: "?interrupts=off"} {
		t.Run(fmt.Sprint(1<<shift, options), func(t *testing.T) {
			m := pci.NewModel(t, 16<<20, shift)
			pci.Plug(t, m)
			target := nvmetest.Target{
				URL: modelURL + options, BlockSize: 1 << shift, Light: true,
				Shared:   true, // it is VFIO that refuses a second opener
				ReadBack: m.ReadAt, Restart: m.Crash,
			}
			if options == "" { // without interrupts it would spin for the whole timeout
				target.Freeze = m.Freeze
			}
			nvmetest.Run(t, target)
		})
	}
}

// instantBatch returns a function that submits depth reads and polls their completions.
func instantBatch(t testing.TB, depth, size int) (round func(), controller *pci.Instant) {
	controller = &pci.Instant{Model: pci.NewModel(t, 16<<20, 9)}
	pci.Plug(t, controller)
	device, err := nvme.Config{Memory: 8 << 20}.Open(modelURL)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, device.Close()) })
	queue, err := device.NewQueue()
	require.NoError(t, err)
	batch, done := make([]nvme.Command, depth), make([]nvme.Completion, depth)
	for i := range batch {
		data, err := device.Alloc(size)
		require.NoError(t, err)
		batch[i] = nvme.Command{Op: nvme.Read, Offset: int64(i * size), Data: data, Tag: uint64(i)}
	}
	return func() {
		if _, err := queue.Submit(batch); err != nil {
			t.Fatal(err)
		}
		for left := depth; left > 0; {
			left -= queue.Poll(done)
		}
	}, controller
}

func TestCommandsDoNotAllocate(t *testing.T) {
	round, _ := instantBatch(t, 8, 64<<10)
	require.Zero(t, testing.AllocsPerRun(1000, round))
}

// BenchmarkSubmitAndComplete runs through the public Queue. The controller
// works inside the doorbell's write, so cpu-ns/command includes it. Its share
// is then timed alone, and own-ns/command is what is left.
func BenchmarkSubmitAndComplete(b *testing.B) {
	for _, c := range []struct{ depth, size int }{{1, 4 << 10}, {32, 4 << 10}, {32, 128 << 10}} {
		b.Run(fmt.Sprintf("depth=%d/KiB=%d", c.depth, c.size>>10), func(b *testing.B) {
			round, controller := instantBatch(b, c.depth, c.size)
			b.ReportAllocs()
			began := cpuTime(b)
			for b.Loop() {
				round()
			}
			ended := cpuTime(b)
			controller.Alone(b.N, c.depth)
			both, alone, commands := ended-began, cpuTime(b)-ended, float64(b.N*c.depth)
			b.ReportMetric(float64(both)/commands, "cpu-ns/command")
			b.ReportMetric(float64(both-alone)/commands, "own-ns/command")
		})
	}
}

// cpuTime is the whole process's, so it counts the supervisor, and not a busy machine's other work.
func cpuTime(b *testing.B) int64 {
	var now unix.Timespec
	require.NoError(b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
	return now.Nano()
}
