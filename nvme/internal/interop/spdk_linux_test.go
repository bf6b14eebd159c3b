//go:build spdk

package interop

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/nvmetest"
)

var polling = flag.Bool("spdk.poll", false, "let SPDK poll, as it does by default, which takes a whole core")

func spdkMode() []string {
	if *polling {
		return nil
	}
	return []string{"--interrupt-mode"}
}

// reservePort keeps a loopback port for a server that comes and goes. It binds, but does not listen.
func reservePort(t *testing.T) int {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	require.NoError(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	require.NoError(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	address, err := unix.Getsockname(fd)
	require.NoError(t, err)
	return address.(*unix.SockaddrInet4).Port
}

func TestSPDKOverTCP(t *testing.T) {
	const nqn = "nqn.2026-01.test:spdk"
	target, port := newSPDK(t, "nvmf_tgt"), reservePort(t)
	small, large := nvmetest.NewImage(t, t.TempDir(), 16<<20), nvmetest.NewImage(t, t.TempDir(), 16<<20)
	listener := fmt.Sprintf(`{"trtype": "TCP", "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": "%d"}`, port)
	target.launch(spdkMode(),
		subsystem{"bdev", []call{aioDisk("small", small, 512), aioDisk("large", large, 4096)}},
		subsystem{"nvmf", []call{
			callOf("nvmf_create_transport", `{"trtype": "TCP"}`),
			callOf("nvmf_create_subsystem", `{"nqn": %q, "allow_any_host": true}`, nqn),
			callOf("nvmf_subsystem_add_ns", `{"nqn": %q, "namespace": {"bdev_name": "small"}}`, nqn),
			callOf("nvmf_subsystem_add_ns", `{"nqn": %q, "namespace": {"bdev_name": "large"}}`, nqn),
			callOf("nvmf_subsystem_add_listener", `{"nqn": %q, "listen_address": %s}`, nqn, listener),
			callOf("nvmf_subsystem_add_listener", `{"nqn": "nqn.2014-08.org.nvmexpress.discovery", "listen_address": %s}`, listener),
		}},
	)
	root, config := fmt.Sprintf("tcp://127.0.0.1:%d/", port), nvme.Config{Timeout: time.Minute}

	t.Run("plain", func(t *testing.T) {
		nvmetest.Run(t, nvmetest.Target{
			URL: root + nqn, Config: config, BlockSize: 512,
			ReadBack: nvmetest.ReadImage(small), Restart: target.restart, Freeze: target.freeze,
		})
	})
	t.Run("digests-over-duet", func(t *testing.T) {
		st, err := libos.New(libos.Config{Link: "local", Dir: t.TempDir()})
		require.NoError(t, err)
		t.Cleanup(func() { _ = st.Shutdown(t.Context()) })
		config := config
		config.Dial = st.DialContext
		nvmetest.Run(t, nvmetest.Target{
			URL: root + nqn + "?ns=2&digests", Config: config, BlockSize: 4096,
			ReadBack: nvmetest.ReadImage(large), Restart: target.restart,
		})
	})
	t.Run("replay", func(t *testing.T) { checkReplay(t, config, root+nqn+"?ns=2", large, target.restart) })
	t.Run("discovery", func(t *testing.T) { checkDiscovery(t, config, root, nqn) })
}

func TestSPDKOverVhost(t *testing.T) {
	for _, blockSize := range []int{512, 4096} {
		t.Run(fmt.Sprint(blockSize), func(t *testing.T) {
			target, image := newSPDK(t, "vhost"), nvmetest.NewImage(t, t.TempDir(), 16<<20)
			target.launch(append(spdkMode(), "-S", target.dir),
				subsystem{"bdev", []call{aioDisk("disk", image, blockSize)}},
				subsystem{"vhost_blk", []call{callOf("vhost_create_blk_controller", `{"ctrlr": "blk", "dev_name": "disk"}`)}},
			)
			nvmetest.Run(t, nvmetest.Target{
				URL: "vhost-user:" + target.path("blk"), Config: nvme.Config{Timeout: time.Minute}, BlockSize: blockSize,
				ReadBack: nvmetest.ReadImage(image), Restart: target.restart, Freeze: target.freeze,
			})
		})
	}
}
