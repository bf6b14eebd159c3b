//go:build guest && linux

package emulated

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/dyingwriter"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testnet/guest"
	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/nvmetest"
)

// patternAt is in the middle of a block, so that the ends are partial.
const patternAt = 1<<20 + 100

func pattern(namespace int) []byte {
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{byte(namespace)}).Read(data)
	return data
}

// TestController is one test so that the guest boots once.
func TestController(t *testing.T) {
	if !guest.Inside() {
		dir := t.TempDir()
		guest.Run(t, machine(t, dir))
		for namespace := range blockSizes {
			image, err := os.ReadFile(imagePath(dir, namespace))
			require.NoError(t, err)
			require.True(t, bytes.HasPrefix(image[patternAt:], pattern(namespace)), "the image of namespace %d", namespace)
		}
		return
	}
	group, err := mainSlot.BindVFIO()
	require.NoError(t, err)
	t.Run("kernels-drive", testKernelsDrive)
	t.Run("refusals", testRefusals)
	t.Run("unprivileged", func(t *testing.T) { testUnprivileged(t, group) })
	t.Run("interrupts", testInterrupts)
	t.Run("small-controller", testSmallController)
	t.Run("media-errors", testMediaErrors)
	t.Run("fatal-status", testFatalStatus)
	t.Run("timeout", testTimeout)
	t.Run("dying-writer", testDyingWriter)
	for namespace, size := range blockSizes {
		t.Run(fmt.Sprint("conformance-", size), func(t *testing.T) {
			nvmetest.Run(t, nvmetest.Target{
				URL: urlOf(mainSlot, namespace), BlockSize: size, Light: true,
				ReadBack: readThrough(kernelDisk(t, witnessSlot, namespace)),
			})
		})
		device := open(t, urlOf(mainSlot, namespace))
		_, err := device.WriteAt(pattern(namespace), patternAt)
		require.NoError(t, err)
		require.NoError(t, device.Close())
	}
}

func open(t *testing.T, url string) *nvme.Device {
	device, err := nvme.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = device.Close() })
	return device
}

// readThrough reads with the kernel's driver, past its cache.
func readThrough(path string) func([]byte, int64) error {
	return func(p []byte, off int64) error {
		disk, err := os.Open(path)
		if err != nil {
			return err
		}
		defer disk.Close()
		if err := unix.IoctlSetInt(int(disk.Fd()), unix.BLKFLSBUF, 0); err != nil {
			return err
		}
		_, err = disk.ReadAt(p, off)
		return err
	}
}

func requireRoundTrip(t *testing.T, device *nvme.Device) {
	t.Helper()
	want, got := make([]byte, 100<<10), make([]byte, 100<<10)
	_, _ = rand.NewChaCha8([32]byte([]byte(fmt.Sprintf("%32.32s", t.Name())))).Read(want)
	_, err := device.WriteAt(want, 512)
	require.NoError(t, err)
	require.NoError(t, device.Sync())
	_, err = device.ReadAt(got, 512)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got))
}

// The supervisor would find completions even if no interrupt came, so the kernel's count is checked.
func testInterrupts(t *testing.T) {
	counts := func() string {
		text, err := os.ReadFile("/proc/interrupts")
		require.NoError(t, err)
		return string(text)
	}
	device := open(t, urlOf(mainSlot, smallBlocks)+"&queues=3")
	for range 2 {
		queue, err := device.NewQueue()
		require.NoError(t, err)
		_, err = queue.Submit([]nvme.Command{{Op: nvme.Flush}})
		require.NoError(t, err)
		for done := make([]nvme.Completion, 1); queue.Poll(done) == 0; {
			if queue.Arm() {
				require.NoError(t, queue.Wait())
			}
		}
	}
	require.Regexp(t, `: +[1-9]\d* .*vfio-msix\[1\]`, counts())
	require.NoError(t, device.Close())

	requireRoundTrip(t, open(t, urlOf(mainSlot, smallBlocks)+"&interrupts=off"))
	require.NotContains(t, counts(), "vfio-msi")
}

func testSmallController(t *testing.T) {
	_, err := smallSlot.BindVFIO()
	require.NoError(t, err)
	device := open(t, "pci:"+smallSlot.Address())
	info := device.Info()
	t.Logf("%+v", info)
	require.Equal(t, []string{"QEMU NVMe Ctrl", smallSlot.ID()}, []string{info.Model, info.Serial})
	require.Equal(t, []int{1, 16 << 10, imageSize}, []int{info.Queues, info.MaxTransfer, int(info.Size)})
	requireRoundTrip(t, device)
	health, err := device.Health()
	require.NoError(t, err)
	t.Logf("%+v", health)
	require.Equal(t, 50, health.Celsius)
	require.Zero(t, health.CriticalWarning)
}

func testMediaErrors(t *testing.T) {
	device, data := open(t, urlOf(mainSlot, faulty)), make([]byte, 4096)
	_, err := device.ReadAt(data, badRead)
	requireRefusal(t, err, "unrecovered read error")
	require.ErrorIs(t, err, unix.EIO)
	_, err = device.WriteAt(data, badWrite)
	require.ErrorIs(t, err, block.StatusWriteFault)
	requireRoundTrip(t, device)
}

// A controller that cannot fetch a command reports a fatal status, and only a reset brings it back.
func testFatalStatus(t *testing.T) {
	device := open(t, urlOf(mainSlot, largeBlocks))
	config, err := os.OpenFile(sysfs(mainSlot, "config"), os.O_RDWR, 0)
	require.NoError(t, err)
	defer config.Close()
	const commandRegister, memorySpaceOnly = 4, 2
	for range 3 {
		_, err = config.WriteAt([]byte{memorySpaceOnly}, commandRegister)
		require.NoError(t, err)
		requireRoundTrip(t, device)
	}
}

// The first read uses up minutes of the slow namespace's allowance. The second
// outlasts an abort, a reset and the timeout.
func testTimeout(t *testing.T) {
	device, data := open(t, urlOf(mainSlot, slow)), make([]byte, 128*slowRate)
	var err error
	for try := 0; err == nil && try < 3; try++ {
		_, err = device.ReadAt(data, 0)
	}
	requireRefusal(t, err, "timed out")
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	_, err = device.WriteAt(data, 0)
	require.NoError(t, err)
	require.NoError(t, device.Close())
}

func testDyingWriter(t *testing.T) {
	url := urlOf(mainSlot, smallBlocks)
	device := open(t, url)
	_, err := device.WriteAt(testdisk.Empty(), 0)
	require.NoError(t, errors.Join(err, device.Sync(), device.Close()))
	dyingwriter.Run(t, dyingwriter.Trial{URL: url, Ending: dyingwriter.Kill})
}
