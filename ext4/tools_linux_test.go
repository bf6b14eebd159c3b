package ext4_test

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/nvme"
)

func openImage(t *testing.T, image string) *nvme.Device {
	dev, err := nvme.Open("file:" + image)
	require.NoError(t, err)
	t.Cleanup(func() { _ = dev.Close() })
	return dev
}

func putSynced(fsys *ext4.FS, number int64) error {
	return cmp.Or(fsys.WriteFile(fmt.Sprint(number), []byte(fmt.Sprint(number)), 0o644), fsys.Sync())
}

// requireSynced requires a sound volume with the first count files of putSynced.
func requireSynced(t *testing.T, image string, count int64) {
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, fsys.Usage().ReadOnlyCause)
		for number := range count {
			data, err := fsys.ReadFile(fmt.Sprint(number))
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(number), string(data))
		}
		require.NoError(t, putSynced(fsys, count)) // so that Close brings the free counts up to date
	})
	testdisk.Check(t, image)
}

// runTool runs a command of e2fsprogs, none of which locks an image, and returns its output.
func runTool(t *testing.T, command, image string) string {
	words := strings.Fields(strings.Replace(command, "IMAGE", image, 1))
	output, _ := exec.CommandContext(t.Context(), e2fs.Find(t, words[0]), words[1:]...).CombinedOutput()
	return string(output)
}

func TestToolOnABusyImageLosesNothing(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"e2fsck -p IMAGE", "e2fsck -fpD IMAGE", "tune2fs -L new IMAGE", "resize2fs IMAGE 64M", "resize2fs -f IMAGE 64M"} {
		t.Run(command, func(t *testing.T) {
			image := testdisk.Format(t, 32<<20, 1024, "-N", "20000")
			dev := openImage(t, image)
			fsys := open(t, dev)
			var acknowledged atomic.Int64
			stopped := make(chan error, 1)
			go func() {
				for ; ; acknowledged.Add(1) {
					if err := putSynced(fsys, acknowledged.Load()); err != nil {
						stopped <- err
						return
					}
				}
			}()
			require.Eventually(t, func() bool { return acknowledged.Load() > 50 }, time.Minute, time.Millisecond)
			runTool(t, command, image)
			before := acknowledged.Load()
			require.Eventually(t, func() bool { return len(stopped) > 0 || acknowledged.Load() > before+50 }, time.Minute, time.Millisecond)
			if cause := fsys.Usage().ReadOnlyCause; cause != nil || strings.Contains(command, " -L") {
				require.ErrorIs(t, cause, syscall.EBUSY)
				require.ErrorContains(t, cause, "changed the volume while it was open")
			}
			require.NoError(t, dev.Close()) // as if the program were killed
			<-stopped
			require.Error(t, fsys.Close())
			requireSynced(t, image, acknowledged.Load())
		})
	}
}

// A device that is no local file has no lease, so the volume must notice the tool's changes by itself.
func TestToolBehindARemoteDeviceIsNoticed(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"e2fsck -p IMAGE", "tune2fs -L new IMAGE", "resize2fs IMAGE 64M"} {
		t.Run(command, func(t *testing.T) {
			image := testdisk.Format(t, 32<<20, 1024)
			dev := openImage(t, image)
			fsys := open(t, struct{ ext4.Device }{dev})
			for number := range int64(50) {
				require.NoError(t, putSynced(fsys, number))
			}
			if output := runTool(t, command, image); strings.HasPrefix(command, "resize2fs") {
				require.Contains(t, output, "Please run 'e2fsck")
			} else {
				require.ErrorIs(t, putSynced(fsys, 50), syscall.EBUSY)
			}
			require.NoError(t, dev.Close())
			requireSynced(t, image, 50)
		})
	}
}

// openToRead makes an image with two files of putSynced, and opens it read-only on the device that wrap returns.
func openToRead(t *testing.T, wrap func(ext4.Device) ext4.Device) (image string, fsys *ext4.FS) {
	image = testdisk.Format(t, 32<<20, 1024)
	testdisk.With(t, image, func(fsys *ext4.FS) {
		require.NoError(t, cmp.Or(putSynced(fsys, 0), putSynced(fsys, 1)))
	})
	fsys, err := ext4.Config{ReadOnly: true}.Open(wrap(openImage(t, image+"?readonly")))
	require.NoError(t, err)
	t.Cleanup(func() { _ = fsys.Close() })
	return image, fsys
}

func TestReaderOfAnImageThatAToolChangedGetsAnError(t *testing.T) {
	image, fsys := openToRead(t, func(dev ext4.Device) ext4.Device { return dev })
	testdisk.Check(t, image)
	_, err := fsys.ReadFile("0")
	require.NoError(t, err)
	testdisk.Tool(t, "resize2fs", "-f", "-M", image)
	_, err = fsys.ReadFile("1")
	require.ErrorIs(t, err, syscall.EBUSY)
}

func TestReaderOfARemoteDeviceThatAToolChangedGetsAnError(t *testing.T) {
	image, fsys := openToRead(t, func(dev ext4.Device) ext4.Device { return struct{ ext4.Device }{dev} })
	const pause = 110 * time.Millisecond // longer than a comparison of the superblock lasts
	time.Sleep(pause)
	_, err := fsys.ReadFile("0")
	require.NoError(t, err)
	testdisk.Tool(t, "resize2fs", "-f", "-M", image)
	time.Sleep(pause)
	_, err = fsys.ReadFile("1")
	require.ErrorIs(t, err, syscall.EBUSY)
}

func TestProgramsThatChangeNothingStopNothing(t *testing.T) {
	t.Parallel()
	image := testdisk.Format(t, 32<<20, 1024)
	fsys := open(t, openImage(t, image))
	require.NoError(t, putSynced(fsys, 0))

	writer, err := os.OpenFile(image, os.O_RDWR, 0)
	require.NoError(t, err)
	synced := make(chan error, 1)
	go func() { synced <- putSynced(fsys, 1) }()
	require.Never(t, func() bool { return len(synced) > 0 }, 100*time.Millisecond, 10*time.Millisecond, "a writer has the image open")
	require.NoError(t, writer.Close())
	require.NoError(t, <-synced)

	reader, err := os.Open(image)
	require.NoError(t, err)
	require.NoError(t, putSynced(fsys, 2))
	require.NoError(t, reader.Close())
	testdisk.Tool(t, "dumpe2fs", image)
	_, err = nvme.Open("file:" + image)
	require.ErrorIs(t, err, syscall.EBUSY)
	require.NoError(t, putSynced(fsys, 3))
	require.NoError(t, fsys.Close())
	testdisk.Check(t, image)
}

// A call that reads metadata waits for the other program with the volume's lock held.
func TestCallsResumeAfterAWriterHasLeft(t *testing.T) {
	t.Parallel()
	const files = 4000 // their inodes do not fit in the cache
	image := testdisk.Format(t, 32<<20, 1024, "-N", "5000", "-I", "1024")
	fsys, err := ext4.Config{CacheBytes: 1 << 20}.Open(openImage(t, image))
	require.NoError(t, err)
	for number := range files {
		require.NoError(t, fsys.WriteFile(fmt.Sprint(number), nil, 0o644))
	}
	require.NoError(t, fsys.Sync())
	var calls atomic.Int64
	stopped := make(chan error, 1)
	go func() {
		for {
			if _, err := fsys.Stat(fmt.Sprint(calls.Add(1) % files)); err != nil {
				stopped <- err
				return
			}
		}
	}()
	for range 20 {
		writer, err := os.OpenFile(image, os.O_RDWR, 0)
		require.NoError(t, err)
		require.NoError(t, writer.Close())
		before := calls.Load()
		require.Eventually(t, func() bool { return calls.Load() > before+100 }, 20*time.Second, time.Millisecond)
	}
	require.NoError(t, fsys.Close())
	require.ErrorIs(t, <-stopped, os.ErrClosed)
}

// Each tool takes the protocol's 11 seconds.
func TestMMPAgreesWithE2fsprogs(t *testing.T) {
	t.Parallel()
	format := func(t *testing.T) string {
		return testdisk.Format(t, 8<<20, 1024, "-O", "mmp", "-E", "mmp_update_interval=1")
	}
	image, other := format(t), format(t)
	fsys := open(t, openImage(t, image))
	require.NoError(t, putSynced(fsys, 0))

	// e2fsck writes its claim and then waits. Duet, which comes later, must watch that claim for longer.
	otherDone := make(chan string, 1)
	go func() {
		output, _ := e2fs.At(t, other).Run("e2fsck", "-fp")
		otherDone <- output
	}()
	require.Eventually(t, func() bool {
		return !bytes.Contains(e2fs.At(t, other).Ask("dump_mmp"), []byte("ff4d4d50"))
	}, time.Minute, 50*time.Millisecond)
	time.Sleep(time.Second)
	refused := make(chan error, 1)
	dev := openImage(t, other)
	go func() {
		_, err := ext4.Open(dev)
		refused <- err
	}()

	output, status := e2fs.At(t, image).Run("e2fsck", "-fp")
	require.NotZero(t, status)
	require.Contains(t, output, "MMP: device currently active")
	require.NoError(t, putSynced(fsys, 1))
	require.NoError(t, fsys.Close())
	testdisk.Check(t, image)

	require.ErrorIs(t, <-refused, syscall.EBUSY)
	require.NotContains(t, <-otherDone, "MMP:")
}
