//go:build dpdk && linux && cgo

package dpdk

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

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
		tree["/sys/module/vfio/parameters/enable_unsafe_noiommu_mode"] = "Y\n"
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

func TestDevicesWithoutAnIOMMUGetPhysicalAddresses(t *testing.T) {
	d := &device{bus: pciBus, name: fakeAddress}
	for _, c := range []struct {
		driver, node string
		physical     bool
	}{
		{"vfio-pci", "7", false}, {"mlx5_core", "vfio", false},
		{"vfio-pci", "noiommu-7", true}, {"uio_pci_generic", "vfio", true}, {"igb_uio", "vfio", true},
	} {
		root := fakeRoot(t, "0x020000", c.driver, c.node)
		args := ealArgs(nil, &unix.CPUSet{}, "p", needsOf(root, d), true)
		assert.Equal(t, c.physical, slices.Contains(args, "--iova-mode=pa"), "%+v", c)
		if c.physical {
			assertExplains(t, checkPrivilege(root, d, granted(unix.CAP_NET_RAW)), "physical addresses", "CAP_SYS_ADMIN")
			assert.NoError(t, checkPrivilege(root, d, granted(unix.CAP_SYS_ADMIN)))
		}
	}
}

func granted(capabilities ...int) func(int) bool {
	return func(capability int) bool { return slices.Contains(capabilities, capability) }
}

func TestMellanoxNeedsCapabilities(t *testing.T) {
	root, d := fakeRoot(t, "0x020000", "mlx5_core", "vfio"), &device{bus: pciBus, name: fakeAddress}
	assert.NoError(t, checkPrivilege(fakeRoot(t, "0x020000", "vfio-pci", "7"), d, granted()))
	assertExplains(t, checkPrivilege(root, d, granted()), "mlx5_core", "CAP_NET_RAW")
	assert.NoError(t, checkPrivilege(root, d, granted(unix.CAP_NET_RAW)))
	d.mtu = 9000
	assertExplains(t, checkPrivilege(root, d, granted(unix.CAP_NET_RAW)), "mtu=", "CAP_NET_ADMIN")
	assert.NoError(t, checkPrivilege(root, d, granted(unix.CAP_NET_RAW, unix.CAP_NET_ADMIN)))
}
