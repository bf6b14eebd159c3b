package file_test

import (
	"bytes"
	"errors"
	"log"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/nvmetest"
)

// directImage returns an image that opens with the default options.
func directImage(t *testing.T) string {
	t.Helper()
	path := nvmetest.NewImage(t, t.TempDir(), 16<<20)
	dev, err := nvme.Open(path)
	if err != nil {
		testenv.Missing(t, err.Error())
	}
	require.NoError(t, dev.Close())
	return path
}

func TestConforms(t *testing.T) {
	for name, target := range map[string]nvmetest.Target{
		"default":  {},
		"4096":     {URL: "?block=4096", BlockSize: 4096},
		"plain":    {URL: "?io=plain&block=4096", BlockSize: 4096, Light: true},
		"cached":   {URL: "?direct=false", BlockSize: 512, Light: true},
		"unpinned": {URL: "?memory=1GiB", Light: true},
	} {
		t.Run(name, func(t *testing.T) {
			path := directImage(t)
			target.URL, target.ReadBack = "file:"+path+target.URL, nvmetest.ReadImage(path)
			nvmetest.Run(t, target)
		})
	}
}

// A tmpfs cannot zero a range, and says so only when asked to.
func TestConformsOnTmpfs(t *testing.T) {
	path := nvmetest.NewImage(t, nvmetest.SmallDir(t, 16<<20), 8<<20)
	nvmetest.Run(t, nvmetest.Target{URL: path + "?direct=false", Light: true, ReadBack: nvmetest.ReadImage(path)})
}

func TestFullDisk(t *testing.T) {
	for _, io := range []string{"uring", "plain"} {
		path := nvmetest.NewImage(t, nvmetest.SmallDir(t, 1<<20+8192), 4<<20)
		err := nvmetest.RunFullDisk(t, nvmetest.Target{URL: path + "?direct=false&io=" + io})
		assert.ErrorIs(t, err, syscall.ENOSPC)
		assert.ErrorContains(t, err, "capacity exceeded")
	}
}

func TestReadOfAShrunkFileFails(t *testing.T) { testShrunkFile(t, directImage(t), "") }

// onDyingThread runs f on a thread that then exits.
func onDyingThread(f func()) {
	done := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		defer close(done)
		f()
	}()
	<-done
}

func TestCommandsOutliveTheirThread(t *testing.T) {
	for _, options := range []string{"", "?direct=false"} {
		dev := open(t, directImage(t)+options)
		q, err := dev.NewQueue()
		require.NoError(t, err)
		b, err := dev.Alloc(4096)
		require.NoError(t, err)
		commands := make([]nvme.Command, 64)
		for round := range 4 {
			copy(b, bytes.Repeat([]byte{byte(round + 1)}, len(b)))
			for i := range commands {
				commands[i] = nvme.Command{Op: nvme.Write, Offset: int64(i * len(b)), Data: b}
			}
			onDyingThread(func() { _, err = q.Submit(commands) })
			require.NoError(t, err)
			var done [1]nvme.Completion
			for range commands {
				for q.Poll(done[:]) == 0 {
					if q.Arm() {
						require.NoError(t, q.Wait())
					}
				}
				require.NoError(t, done[0].Err)
			}
			got := make([]byte, len(commands)*len(b))
			_, err = dev.ReadAt(got, 0)
			require.NoError(t, err)
			require.Equal(t, len(got), bytes.Count(got, b[:1]))
		}
	}
}

// logged lasts as long as the process, as the promise to say it once does.
var logged strings.Builder

func TestForbiddenUringFallsBackAndSaysSoOnce(t *testing.T) {
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	path := directImage(t)
	// What a container's seccomp profile does, on one thread.
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_IO_URING_SETUP, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	var (
		errno         unix.Errno
		err, insisted error
	)
	onDyingThread(func() {
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		_, _, errno = unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program)))
		_, insisted = nvme.Open(path + "?io=uring")
		for range 2 {
			dev, failure := nvme.Open(path)
			if failure == nil {
				_, failure = dev.WriteAt([]byte("plain"), 0)
				failure = errors.Join(failure, dev.Sync(), dev.Close())
			}
			err = errors.Join(err, failure)
		}
	})
	if errno != 0 {
		t.Skip("no seccomp:", errno)
	}
	require.NoError(t, err)
	assert.ErrorIs(t, insisted, syscall.EPERM)
	assert.ErrorContains(t, insisted, "?io=plain")
	assert.Equal(t, 1, strings.Count(logged.String(), "plain reads and writes"))
}

// newLoop puts the test's own image behind a new loop device.
func newLoop(t *testing.T, image, blockSize string) string {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.NeedPrograms(t, "losetup")
	out, err := exec.Command("losetup", "--find", "--show", "--sector-size", blockSize, image).CombinedOutput()
	if err != nil {
		t.Skipf("no loop device: %s", out)
	}
	loop := strings.TrimSpace(string(out))
	t.Cleanup(func() { assert.NoError(t, exec.Command("losetup", "--detach", loop).Run()) })
	return loop
}

func TestBlockDeviceConforms(t *testing.T) {
	image := directImage(t)
	loop := newLoop(t, image, "4096")
	nvmetest.Run(t, nvmetest.Target{URL: loop, BlockSize: 4096, Light: true, ReadBack: nvmetest.ReadImage(image)})

	_, err := nvme.Open(loop + "?block=512")
	assert.ErrorContains(t, err, "blocks of 4096 bytes")
	open(t, loop+"?readonly")
	open(t, loop+"?readonly")
}

func TestMountedDeviceAndItsImageAreRefused(t *testing.T) {
	testenv.NeedPrograms(t, "mkfs.ext4")
	image := directImage(t)
	require.NoError(t, exec.Command("mkfs.ext4", "-q", image).Run())
	loop := newLoop(t, image, "512")

	// The kernel holds the file system for as long as this descriptor is open.
	mounted, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	require.NoError(t, err)
	defer func() { _ = os.NewFile(uintptr(mounted), "ext4").Close() }()
	require.NoError(t, unix.FsconfigSetString(mounted, "source", loop))
	require.NoError(t, unix.FsconfigCreate(mounted))

	for _, url := range []string{loop, loop + "?readonly", image, image + "?readonly"} {
		_, err := nvme.Open(url)
		assert.ErrorIs(t, err, syscall.EBUSY, url)
		assert.ErrorContains(t, err, "unmount", url)
	}
}
