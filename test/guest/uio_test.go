//go:build guest && linux

package guest

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/sysfs"
	"github.com/duet/duet/internal/testkit/testnet/guest"
)

const uio = "uio_pci_generic"

// TestUIOWithoutIOMMU is a cloud machine's case.
func TestUIOWithoutIOMMU(t *testing.T) {
	if !guest.Inside() {
		m := networkMachine(t, guest.CurrentKernel, []string{uio}, guest.NIC(guest.VirtioNet, virtioSlot))
		m.NoIOMMU = true
		guest.Run(t, m)
		return
	}
	r := newRig(t)
	require.NoError(t, virtioSlot.Bind(uio))
	t.Run("refused-without-huge-pages", func(t *testing.T) { r.refuses(t, root, virtioSlot, "nr_hugepages") })
	reserveHugePages(t, hugePages)
	t.Run("refused-without-privilege", func(t *testing.T) { r.refuses(t, nobody, virtioSlot, "CAP_SYS_ADMIN") })
	t.Run("bulk", func(t *testing.T) { r.echoesBulk(t, "198.18.0.25", onDevice(virtioSlot, "198.18.0.25")...) })
}

// TestUIOBesideIOMMU is the case in which DPDK, left to itself, picks virtual addresses.
func TestUIOBesideIOMMU(t *testing.T) {
	if !guest.Inside() {
		guest.Run(t, networkMachine(t, guest.StableKernel, []string{uio}, guest.NIC(guest.VirtioNet, virtioSlot)))
		return
	}
	r := newRig(t)
	reserveHugePages(t, hugePages)
	require.NoError(t, virtioSlot.Bind(uio))
	t.Run("refused-while-translated", func(t *testing.T) { r.refuses(t, root, virtioSlot, "iommu=pt") })

	// This does for one device what iommu=pt does for all.
	require.NoError(t, virtioSlot.Bind(""))
	require.NoError(t, os.WriteFile(sysfs.Host.Path(sysfs.PCIDevices, virtioSlot.Address(), "iommu_group/type"), []byte("identity"), 0))
	require.NoError(t, virtioSlot.Bind(uio))
	t.Run("bulk", func(t *testing.T) { r.echoesBulk(t, "198.18.0.25", onDevice(virtioSlot, "198.18.0.25")...) })
}

func (r *rig) echoesBulk(t *testing.T, host string, env ...string) {
	useDir(t)
	peer := r.start(t, root, env, "peer")
	conn := dialEcho(t, peer, host)
	echoBulk(t, conn)
	hangUp(t, conn)
	peer.stop(t, syscall.SIGTERM)
}
