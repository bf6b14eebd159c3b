package vhostuser_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/nvmetest"
)

// A daemon is qemu-storage-daemon, serving one image.
type daemon struct {
	t             *testing.T
	image, socket string
	node, export  string // options
	process       *exec.Cmd
}

func newDaemon(t *testing.T) *daemon {
	testenv.NeedPrograms(t, "qemu-storage-daemon")
	dir, err := os.MkdirTemp("", "vhost") //nolint:usetesting // a socket's path must be short
	require.NoError(t, err)
	d := &daemon{
		t: t, image: nvmetest.NewImage(t, dir, 16<<20), socket: filepath.Join(dir, "socket"),
		node: "driver=raw,file=image", export: "writable=on",
	}
	t.Cleanup(func() {
		d.kill()
		assert.NoError(t, os.RemoveAll(dir))
	})
	return d
}

func (d *daemon) start() *daemon {
	// The daemon writes this file once it listens.
	pidFile := d.socket + ".pid"
	_ = os.Remove(pidFile)
	d.process = exec.Command("qemu-storage-daemon", "--pidfile", pidFile,
		"--blockdev", "driver=file,node-name=image,discard=unmap,filename="+d.image,
		"--blockdev", d.node+",node-name=disk,discard=unmap",
		"--export", "type=vhost-user-blk,id=e,node-name=disk,addr.type=unix,addr.path="+d.socket+","+d.export)
	d.process.Stderr = d.t.Output()
	require.NoError(d.t, d.process.Start())
	require.Eventually(d.t, func() bool { _, err := os.Stat(pidFile); return err == nil }, time.Minute, 5*time.Millisecond)
	return d
}

func (d *daemon) kill() {
	if d.process != nil {
		_ = d.process.Process.Kill()
		_ = d.process.Wait()
		d.process = nil
	}
}

func (d *daemon) restart() {
	d.kill()
	d.start()
}

func (d *daemon) freeze() (thaw func()) {
	process := d.process.Process
	require.NoError(d.t, process.Signal(syscall.SIGSTOP))
	for {
		if err := unix.Waitid(unix.P_PID, process.Pid, new(unix.Siginfo), unix.WSTOPPED, nil); !errors.Is(err, unix.EINTR) {
			require.NoError(d.t, err)
			return func() { assert.NoError(d.t, process.Signal(syscall.SIGCONT)) }
		}
	}
}

func (d *daemon) target() nvmetest.Target {
	return nvmetest.Target{URL: "vhost-user:" + d.socket, ReadBack: nvmetest.ReadImage(d.image), Restart: d.restart}
}

func (d *daemon) open(options string) *nvme.Device {
	dev, err := nvme.Open(d.target().URL + options)
	require.NoError(d.t, err)
	d.t.Cleanup(func() { _ = dev.Close() })
	return dev
}

// openImpatiently uses a short timeout, which on a loaded machine may take a few tries.
func (d *daemon) openImpatiently() (dev *nvme.Device) {
	require.Eventually(d.t, func() bool {
		dev, _ = nvme.Open(d.target().URL + "?timeout=500ms")
		return dev != nil
	}, time.Minute, time.Millisecond)
	d.t.Cleanup(func() { _ = dev.Close() })
	return dev
}

func TestConformsWithOneVirtqueue(t *testing.T) {
	d := newDaemon(t).start()
	target := d.target()
	target.BlockSize, target.Freeze = 512, d.freeze
	nvmetest.Run(t, target)
}

func TestConformsWithSeveralVirtqueues(t *testing.T) {
	d := newDaemon(t)
	d.export += ",logical-block-size=4096,num-queues=2"
	target := d.start().target()
	target.BlockSize = 4096
	nvmetest.Run(t, target)
}

func TestMediaError(t *testing.T) {
	const bad = 4 << 20
	d := newDaemon(t)
	d.node = "driver=raw,file.driver=blkdebug,file.image=image"
	for i, rule := range [][2]string{{"read_aio", "read"}, {"write_aio", "write"}} {
		d.node += fmt.Sprintf(",%[1]s.event=%[2]s,%[1]s.iotype=%[3]s,%[1]s.sector=%[4]d", fmt.Sprint("file.inject-error.", i), rule[0], rule[1], bad/512)
	}
	nvmetest.RunMediaError(t, d.start().target(), bad)
}

func TestFullDiskIsAWriteFault(t *testing.T) {
	d := newDaemon(t)
	d.image = nvmetest.NewImage(t, nvmetest.SmallDir(t, 1<<20), 4<<20)
	assert.ErrorIs(t, nvmetest.RunFullDisk(t, d.start().target()), block.StatusWriteFault)
}

func TestReadOnlyExport(t *testing.T) {
	d := newDaemon(t)
	d.export = "writable=off"
	dev := d.start().open("")
	assert.NotEmpty(t, dev.Info().Serial)
	_, err := dev.WriteAt([]byte{1}, 0)
	assert.ErrorIs(t, err, syscall.EROFS)
}

func TestServedImageIsRefusedAsAFile(t *testing.T) {
	_, err := nvme.Open(newDaemon(t).start().image)
	assert.ErrorIs(t, err, syscall.EBUSY)
}

func TestOpenCommandsAreSentAgain(t *testing.T) {
	d := newDaemon(t).start()
	dev := d.open("?timeout=5m")
	q, err := dev.NewQueue()
	require.NoError(t, err)
	b, err := dev.Alloc(512)
	require.NoError(t, err)
	copy(b, "again")

	d.freeze()
	_, err = q.Submit([]nvme.Command{{Op: nvme.Write, Data: b}})
	require.NoError(t, err)
	d.restart()
	var done [1]nvme.Completion
	require.Eventually(t, func() bool { return q.Poll(done[:]) == 1 }, time.Minute, time.Millisecond)
	require.NoError(t, done[0].Err)
	got := make([]byte, 5)
	require.NoError(t, nvmetest.ReadImage(d.image)(got, 0))
	assert.Equal(t, "again", string(got))
}

// newQcow2Daemon serves a format whose tables stay in the daemon's memory until a flush.
func newQcow2Daemon(t *testing.T) *daemon {
	testenv.NeedPrograms(t, "qemu-img")
	d := newDaemon(t)
	require.NoError(t, exec.Command("qemu-img", "create", "-q", "-f", "qcow2", d.image, "64M").Run())
	d.node = "driver=qcow2,file=image"
	return d.start()
}

func TestConformsOnQcow2(t *testing.T) {
	target := newQcow2Daemon(t).target()
	target.Light, target.ReadBack = true, nil
	nvmetest.Run(t, target)
}

func TestUnflushedWritesToQcow2SurviveAKill(t *testing.T) {
	for name, c := range map[string]struct {
		size    int
		options string
	}{
		"by default":              {size: 12 << 20},
		"with volatile":           {size: 1 << 20, options: "?volatile"},
		"more than the log holds": {size: 44 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			d := newQcow2Daemon(t)
			dev := d.open(c.options)
			want, got := make([]byte, c.size), make([]byte, c.size)
			_, _ = rand.Read(want)
			_, err := dev.WriteAt(want, 0)
			require.NoError(t, err)
			d.restart()
			require.NoError(t, dev.Sync())
			d.restart() // so that what is read comes from the image
			_, err = dev.ReadAt(got, 0)
			require.NoError(t, err)
			assert.True(t, bytes.Equal(want, got))
		})
	}
}

func TestRefusedReplayFailsEveryFlush(t *testing.T) {
	d := newDaemon(t).start()
	dev := d.open("")
	_, err := dev.WriteAt([]byte("flushed"), 0)
	require.NoError(t, err)
	require.NoError(t, dev.Sync())
	d.restart()
	require.NoError(t, dev.Sync(), "there was nothing to lose")

	_, err = dev.WriteAt([]byte("unflushed"), 0)
	require.NoError(t, err)
	d.node = "driver=raw,file.driver=blkdebug,file.image=image,file.inject-error.0.event=write_aio,file.inject-error.0.iotype=write"
	d.restart()
	for range 2 {
		err := dev.Sync()
		assert.ErrorIs(t, err, block.StatusWriteFault)
		assert.ErrorIs(t, err, nvme.ErrWritesLost)
		assert.NotErrorIs(t, err, syscall.ETIMEDOUT)
	}
}

func TestBackEndThatOutlastsTheTimeoutLosesNothing(t *testing.T) {
	d := newQcow2Daemon(t)
	dev := d.openImpatiently()
	want, got := bytes.Repeat([]byte("kept"), 1024), make([]byte, 4096)
	require.Eventually(t, func() bool { _, err := dev.WriteAt(want, 0); return err == nil }, time.Minute, time.Millisecond)
	d.kill()
	for range 2 {
		require.ErrorIs(t, dev.Sync(), syscall.ETIMEDOUT)
	}
	d.start()
	require.Eventually(t, func() bool { return dev.Sync() == nil }, time.Minute, time.Millisecond)
	require.Eventually(t, func() bool { _, err := dev.ReadAt(got, 0); return err == nil }, time.Minute, time.Millisecond)
	assert.Equal(t, want, got)
}

func TestAnotherDiskIsNotTakenForTheSame(t *testing.T) {
	d := newDaemon(t).start()
	dev := d.openImpatiently()
	d.kill()
	require.NoError(t, os.Truncate(d.image, 32<<20))
	d.start()
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, dev.Sync(), "another disk")
	}, time.Minute, time.Millisecond)
}

func TestAnotherDiskOfTheSameSizeGetsNoWrites(t *testing.T) {
	d := newDaemon(t)
	first, second := d.image, nvmetest.NewImage(t, t.TempDir(), 16<<20)
	for image, label := range map[string]string{first: "first", second: "other"} {
		f, err := os.OpenFile(image, os.O_WRONLY, 0)
		require.NoError(t, err)
		_, err = f.WriteAt([]byte(label), 1128)
		require.NoError(t, errors.Join(err, f.Close()))
	}
	dev := d.start().openImpatiently()
	require.Eventually(t, func() bool { _, err := dev.WriteAt([]byte("mine"), 1024); return err == nil }, time.Minute, time.Millisecond)
	d.image = second
	d.restart()
	assert.EventuallyWithT(t, func(c *assert.CollectT) { assert.ErrorContains(c, dev.Sync(), "another disk") }, time.Minute, time.Millisecond)
	got := make([]byte, 4)
	require.NoError(t, nvmetest.ReadImage(second)(got, 1024))
	assert.Equal(t, make([]byte, 4), got)

	d.image = first
	d.restart()
	require.Eventually(t, func() bool { return dev.Sync() == nil }, time.Minute, time.Millisecond)
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	socket := "vhost-user:" + newDaemon(t).socket
	for url, want := range map[string]string{
		socket:                   "start the target",
		socket + "/in/a/file":    "name a socket in a folder",
		socket + "?io=plain":     "unknown option",
		socket + "?volatile=yes": "unknown option",
	} {
		_, err := nvme.Open(url)
		assert.ErrorContains(t, err, want)
	}
}
