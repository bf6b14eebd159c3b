//go:build guest && linux

package guest

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet/guest"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/xdp"
)

const (
	hugePages = 64
	netdNIC   = "netd0"
)

// TestPCI is one test so that the guest boots once.
func TestPCI(t *testing.T) {
	if !guest.Inside() {
		guest.Run(t, networkMachine(t, guest.StableKernel, guest.VFIOModules,
			guest.NIC(guest.VirtioNet, netdSlot), guest.NIC(guest.VirtioNet, virtioSlot), guest.NIC("e1000", e1000Slot)))
		return
	}
	r := newRig(t)
	r.adopt(t, map[guest.Slot]string{netdSlot: netdNIC})
	r.shell(t, "ip link set "+netdNIC+" up")
	t.Run("xdp-by-port", r.loadsProgramForHostAddress)
	t.Run("refused-on-kernel-driver", func(t *testing.T) { r.refuses(t, root, clientSlot, "--bind=vfio-pci") })

	virtioGroup, err := virtioSlot.BindVFIO()
	require.NoError(t, err)
	_, err = e1000Slot.BindVFIO()
	require.NoError(t, err)
	t.Run("http-virtio-no-huge-pages", func(t *testing.T) { r.servesHTTP(t, root, virtioSlot, "198.18.0.20") })

	reserveHugePages(t, hugePages)
	t.Run("http-e1000", func(t *testing.T) { r.servesHTTP(t, root, e1000Slot, "198.18.0.21") })
	t.Run("refused-without-access", func(t *testing.T) { r.refuses(t, nobody, virtioSlot, virtioGroup) })

	require.NoError(t, os.Chown(virtioGroup, int(nobody), int(nobody)))
	limitLockedMemory(t, 8<<20)
	t.Run("refused-with-low-memlock", func(t *testing.T) { r.refuses(t, nobody, virtioSlot, "raise ulimit -l") })

	limitLockedMemory(t, unix.RLIM_INFINITY)
	t.Run("http-virtio-unprivileged", func(t *testing.T) { r.servesHTTP(t, nobody, virtioSlot, "198.18.0.22") })
	t.Run("switch-virtio-unprivileged", func(t *testing.T) { r.switches(t, nobody, virtioSlot, "198.18.0.23") })
	t.Run("switch-e1000", func(t *testing.T) { r.switches(t, root, e1000Slot, "198.18.0.24") })
}

// The guest's verifier is older than the host's, and the switches show it only the program for whole addresses.
func (r *rig) loadsProgramForHostAddress(t *testing.T) {
	require.NoError(t, r.servers.Do(func() error {
		link, err := xdp.Open(netdNIC, driver.Options{PortsOnly: true})
		if err != nil {
			return err
		}
		return link.Close()
	}))
}

func onDevice(slot guest.Slot, host string) []string {
	return []string{"DUET_LINK=dpdk:" + slot.Address(), "DUET_ADDR=" + host + "/24"}
}

func (r *rig) refuses(t *testing.T, as user, slot guest.Slot, cure string) {
	useDir(t)
	output, err := r.run(t, as, onDevice(slot, "198.18.0.19"), "hello")
	t.Log(output)
	require.Error(t, err)
	require.Contains(t, output, cure)
}

func (r *rig) servesHTTP(t *testing.T, as user, slot guest.Slot, host string) {
	useDir(t)
	hello := r.start(t, as, onDevice(slot, host), "hello", "--listen", ":8080")
	requireHello(t, hello, host+":8080")
	r.requireNeighbour(t, host, true, slot.MAC())
	require.Zero(t, hello.stop(t, syscall.SIGTERM))
}

// requireHello sends a hundred requests on one connection.
func requireHello(t *testing.T, hello *server, address string) {
	conn := hello.dial(t, address)
	responses := bufio.NewReader(conn)
	for i := range 100 {
		if i%25 == 0 {
			time.Sleep(retry) // so that the request has to wake the loop
		}
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		_, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: hello\r\n\r\n")
		require.NoError(t, err)
		response, err := http.ReadResponse(responses, nil)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, "Hello, world\n", string(body))
	}
	require.NoError(t, conn.Close())
}
