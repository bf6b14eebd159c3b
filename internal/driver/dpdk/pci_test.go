//go:build dpdk && linux && cgo

package dpdk

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const fakeAddress = "0000:03:00.0"

// fakeRoot returns a file system with one PCI device, in IOMMU group 7.
func fakeRoot(t *testing.T, class, driver, vfioNode string) string {
	root := t.TempDir()
	dir := filepath.Join(root, "sys/bus/pci/devices", fakeAddress)
	require.NoError(t, os.MkdirAll(dir, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "class"), []byte(class+"\n"), 0o644))
	require.NoError(t, os.Symlink("../../iommu_groups/7", filepath.Join(dir, "iommu_group")))
	if driver != "" {
		require.NoError(t, os.Symlink("../../drivers/"+driver, filepath.Join(dir, "driver")))
	}
	require.NoError(t, os.MkdirAll(filepath.Join(root, "dev/vfio"), 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(root, "dev/vfio", vfioNode), nil, 0o600))
	return root
}

func TestCheckPCI(t *testing.T) {
	const ethernet, nvme = "0x020000", "0x010802"
	check := func(class, driver, vfioNode string) error {
		return checkPCI(fakeRoot(t, class, driver, vfioNode), fakeAddress)
	}
	assert.NoError(t, check(ethernet, "vfio-pci", "7"))
	assert.NoError(t, check(ethernet, "vfio-pci", "noiommu-7"))
	assert.NoError(t, check(ethernet, "mlx5_core", "vfio"))
	assertExplains(t, check(ethernet, "iavf", "vfio"), "bound to iavf", "--bind=vfio-pci "+fakeAddress)
	assertExplains(t, check(ethernet, "", "vfio"), "bound to no driver", "--bind=vfio-pci "+fakeAddress)
	assertExplains(t, check(ethernet, "vfio-pci", "8"), "dev/vfio/7", "access to it")
	assertExplains(t, check(nvme, "vfio-pci", "7"), "not a network device", "--status")
}

func TestPCIAddressesGetDPDKsSpelling(t *testing.T) {
	d, err := parseDevice("3B:00.1,mtu=9000,rxq_cqe_comp_en=0")
	require.NoError(t, err)
	assert.Equal(t, &device{bus: pciBus, name: "0000:3b:00.1", args: []string{"rxq_cqe_comp_en=0"}, mtu: 9000}, d)
}

func TestOnlyMSIXVectorsCount(t *testing.T) {
	root := fakeRoot(t, "0x020000", "vfio-pci", "7")
	assert.False(t, usesMSIX(root, fakeAddress), "a legacy interrupt")
	vectors := filepath.Join(root, "sys/bus/pci/devices", fakeAddress, "msi_irqs")
	require.NoError(t, os.Mkdir(vectors, 0o755))
	for kind, want := range map[string]bool{"msi\n": false, "msix\n": true} {
		require.NoError(t, os.WriteFile(filepath.Join(vectors, "31"), []byte(kind), 0o644))
		assert.Equal(t, want, usesMSIX(root, fakeAddress), kind)
	}
}
