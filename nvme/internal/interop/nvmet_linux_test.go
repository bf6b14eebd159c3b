//go:build guest

package interop

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet/guest"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/nvmetest"
)

func TestMain(m *testing.M) { guest.Main(m) }

const (
	nvmetRoot = "tcp://127.0.0.1:4420/" // the guest's own loopback
	nvmetNQN  = "nqn.2026-01.test:linux"
)

// An nvmet is the guest kernel's target. Namespace 1 is a block device with
// blocks of 512 bytes, 2 a file with blocks of 4096, and 3 a file that has no room to grow.
type nvmet struct {
	t        *testing.T
	configfs string
	// backing and uuids are those of the namespaces, in order.
	backing, uuids []string
}

func (n *nvmet) path(parts ...string) string {
	return filepath.Join(append([]string{n.configfs, "nvmet"}, parts...)...)
}

// make creates a folder and sets its attributes, given as names and values.
func (n *nvmet) make(dir string, attributes ...string) {
	require.NoError(n.t, os.Mkdir(dir, 0o755))
	for ; len(attributes) > 0; attributes = attributes[2:] {
		require.NoError(n.t, os.WriteFile(filepath.Join(dir, attributes[0]), []byte(attributes[1]), 0))
	}
}

func (n *nvmet) offer(nqn string) {
	require.NoError(n.t, os.Symlink(n.path("subsystems", nqn), n.path("ports/1/subsystems", nqn)))
}

func (n *nvmet) start() {
	n.make(n.path("subsystems", nvmetNQN), "attr_allow_any_host", "1")
	for i, path := range n.backing {
		n.make(n.path("subsystems", nvmetNQN, "namespaces", strconv.Itoa(i+1)),
			"device_path", path, "device_uuid", n.uuids[i], "buffered_io", strconv.Itoa(min(i, 1)), "enable", "1")
	}
	n.make(n.path("ports/1"), "addr_trtype", "tcp", "addr_adrfam", "ipv4", "addr_traddr", "127.0.0.1", "addr_trsvcid", "4420")
	n.offer(nvmetNQN)
}

// restart destroys the port, the subsystem and its controllers under the host, and makes them anew.
func (n *nvmet) restart() {
	require.NoError(n.t, os.Remove(n.path("ports/1/subsystems", nvmetNQN)))
	require.NoError(n.t, os.Remove(n.path("ports/1")))
	for i := range n.backing {
		require.NoError(n.t, os.Remove(n.path("subsystems", nvmetNQN, "namespaces", strconv.Itoa(i+1))))
	}
	require.NoError(n.t, os.Remove(n.path("subsystems", nvmetNQN)))
	n.start()
}

func loopDevice(t *testing.T, image string) string {
	const path = "/dev/loop0"
	guest.AwaitFile(t, path)
	device, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	defer device.Close()
	file, err := os.OpenFile(image, os.O_RDWR, 0)
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, unix.IoctlSetInt(int(device.Fd()), unix.LOOP_SET_FD, int(file.Fd())))
	return path
}

// connectKernel has the guest's kernel connect to a subsystem, as nvme connect does.
func connectKernel(nqn string) error {
	return os.WriteFile("/dev/nvme-fabrics", []byte("transport=tcp,traddr=127.0.0.1,trsvcid=4420,nqn="+nqn), 0)
}

// checkInaccessiblePath has Duet and the kernel each write while the target gives a path status for 2 s.
func (n *nvmet) checkInaccessiblePath(t *testing.T, config nvme.Config) {
	require.NoError(t, connectKernel(nvmetNQN))
	defer func() { require.NoError(t, os.WriteFile("/sys/class/nvme/nvme0/delete_controller", []byte("1"), 0)) }()
	guest.AwaitFile(t, "/dev/nvme0n1")
	kernel, err := os.OpenFile("/dev/nvme0n1", os.O_WRONLY|os.O_SYNC, 0)
	require.NoError(t, err)
	defer kernel.Close()
	duet, err := config.Open(nvmetRoot + nvmetNQN + "?ns=2")
	require.NoError(t, err)
	defer duet.Close()
	setState := func(state string) {
		require.NoError(t, os.WriteFile(n.path("ports/1/ana_groups/1/ana_state"), []byte(state), 0))
	}
	for _, state := range []string{"inaccessible", "persistent-loss", "change"} {
		setState(state)
		results := make(chan error, 2)
		for _, initiator := range []io.WriterAt{kernel, duet} {
			go func() {
				_, err := initiator.WriteAt(make([]byte, 4096), 0)
				results <- err
			}()
		}
		time.Sleep(2 * time.Second)
		assert.Empty(t, results, "both wait while the path is %s", state)
		setState("optimized")
		assert.NoError(t, errors.Join(<-results, <-results), state)
	}
}

func TestLinuxTarget(t *testing.T) {
	if !guest.Inside() {
		guest.Run(t, guest.Machine{Modules: []string{"nvmet-tcp", "nvme-tcp", "loop", "crc32c_generic"}, Timeout: 20 * time.Minute})
		return
	}
	lo, err := netlink.LinkByName("lo")
	require.NoError(t, err)
	require.NoError(t, netlink.LinkSetUp(lo))
	small, large := nvmetest.NewImage(t, t.TempDir(), 8<<20), nvmetest.NewImage(t, t.TempDir(), 8<<20)
	target := &nvmet{
		t: t, configfs: "/sys/kernel/config",
		backing: []string{loopDevice(t, small), large, nvmetest.NewImage(t, nvmetest.SmallDir(t, 1<<20), 2<<20)},
		uuids:   []string{newUUID(), newUUID(), newUUID()},
	}
	require.NoError(t, unix.Mount("configfs", target.configfs, "configfs", 0, ""))
	target.start()
	config := nvme.Config{Timeout: 2 * time.Minute, Queues: 2}

	t.Run("plain", func(t *testing.T) {
		nvmetest.Run(t, nvmetest.Target{
			URL: nvmetRoot + nvmetNQN, Config: config, BlockSize: 512, Light: true,
			ReadBack: nvmetest.ReadImage(small), Restart: target.restart,
			Freeze: func() func() {
				require.NoError(t, netlink.LinkSetDown(lo))
				return func() { require.NoError(t, netlink.LinkSetUp(lo)) }
			},
		})
	})
	t.Run("digests-over-duet", func(t *testing.T) {
		st, err := libos.New(libos.Config{Link: "local", Dir: t.TempDir()})
		require.NoError(t, err)
		t.Cleanup(func() { _ = st.Shutdown(t.Context()) })
		config := config
		config.Dial = st.DialContext
		nvmetest.Run(t, nvmetest.Target{
			URL: nvmetRoot + nvmetNQN + "?ns=2&digests", Config: config, BlockSize: 4096, Light: true,
			ReadBack: nvmetest.ReadImage(large), Restart: target.restart,
		})
	})
	t.Run("full", func(t *testing.T) {
		dev, err := config.Open(nvmetRoot + nvmetNQN + "?ns=3")
		require.NoError(t, err)
		defer dev.Close()
		_, err = dev.WriteAt(make([]byte, dev.Size()), 0)
		assert.ErrorIs(t, err, syscall.ENOSPC)
	})
	t.Run("replay", func(t *testing.T) { checkReplay(t, config, nvmetRoot+nvmetNQN+"?ns=2", large, target.restart) })
	t.Run("discovery", func(t *testing.T) { checkDiscovery(t, config, nvmetRoot, nvmetNQN) })
	t.Run("inaccessible-path", func(t *testing.T) { target.checkInaccessiblePath(t, config) })
	t.Run("allowed-hosts", func(t *testing.T) {
		const fenced = "nqn.2026-01.test:fenced"
		host := nvme.DefaultHostNQN()
		target.make(target.path("hosts", host))
		target.make(target.path("subsystems", fenced))
		require.NoError(t, os.Symlink(target.path("hosts", host), target.path("subsystems", fenced, "allowed_hosts", host)))
		target.make(target.path("subsystems", fenced, "namespaces/1"), "device_path", nvmetest.NewImage(t, t.TempDir(), 1<<20), "buffered_io", "1", "enable", "1")
		target.offer(fenced)
		defer func() { require.NoError(t, os.Remove(target.path("ports/1/subsystems", fenced))) }()
		dev, err := config.Open(nvmetRoot + fenced)
		require.NoError(t, err)
		assert.NoError(t, dev.Close())
		assert.Error(t, connectKernel(fenced))
	})
	t.Run("another-namespace", func(t *testing.T) {
		dev, err := config.Open(nvmetRoot + nvmetNQN)
		require.NoError(t, err)
		defer dev.Close()
		target.uuids[0] = newUUID()
		target.restart()
		_, err = dev.WriteAt(bytes.Repeat([]byte{1}, 512), 0)
		assert.ErrorIs(t, err, syscall.EIO)
		assert.ErrorContains(t, err, "another namespace")
	})
	t.Run("several-subsystems", func(t *testing.T) {
		const open, closed = "nqn.2026-01.test:empty", "nqn.2026-01.test:private"
		target.make(target.path("subsystems", open), "attr_allow_any_host", "1")
		target.make(target.path("subsystems", closed))
		target.offer(open)
		target.offer(closed)
		for url, want := range map[string]string{
			nvmetRoot:          "offers " + open + ", " + nvmetNQN + ";",
			nvmetRoot + open:   "has no namespace",
			nvmetRoot + closed: "does not admit the host",
		} {
			_, err := config.Open(url)
			assert.ErrorContains(t, err, want)
		}
	})
}
