//go:build dpdk && linux && cgo

package dpdk

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/sysfs"
	"github.com/duet/duet/internal/system/sysfs/sysfstest"
)

const (
	fakeAddress = "0000:03:00.0"
	fakeDevice  = sysfs.PCIDevices + "/" + fakeAddress
)

// fakeRoot returns a file system with one PCI device, in IOMMU group 7.
func fakeRoot(t *testing.T, class, driver, vfioNode string) sysfs.Root {
	tree := sysfstest.Tree{fakeDevice + "/class": class + "\n", fakeDevice + "/iommu_group": "->../7", "/dev/vfio/" + vfioNode: "node"}
	if driver != "" {
		tree[fakeDevice+"/driver"] = "->../../drivers/" + driver
	}
	if vfioNode == "noiommu-7" {
		tree[sysfs.PCIDevices+"/7/name"] = "vfio-noiommu\n"
	}
	return sysfstest.New(t, tree)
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
	for kind, want := range map[string]bool{"": false, "msi\n": false, "msix\n": true} {
		root := sysfstest.New(t, sysfstest.Tree{fakeDevice + "/msi_irqs/31": kind})
		assert.Equal(t, want, usesMSIX(root, fakeAddress), kind)
	}
}
