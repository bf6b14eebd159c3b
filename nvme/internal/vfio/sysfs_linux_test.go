package vfio

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/sysfs"
	"github.com/duet/duet/internal/system/sysfs/sysfstest"
)

const (
	testAddress = "0000:01:00.0"
	testDevice  = sysfs.PCIDevices + "/" + testAddress
)

type tree = sysfstest.Tree

// syntheticHost has a controller that is bound to vfio-pci, but no /dev/vfio.
func syntheticHost(t *testing.T, changes ...tree) sysTree {
	files := tree{testDevice + "/class": "0x010802\n", testDevice + "/iommu_group": "->../7", testDevice + "/driver": "->../vfio-pci"}
	return sysTree{sysfstest.New(t, append([]tree{files}, changes...)...)}
}

func TestRefusalsNameCauseAndCure(t *testing.T) {
	kernels := tree{
		testDevice + "/driver": "->../nvme", testDevice + "/nvme/nvme2/nvme1c2n1/nsid": "1",
		"/sys/class/block/nvme1n1/dev": "259:0\n", "/sys/class/block/nvme1n1p2/dev": "259:2\n", "/sys/class/block/nvme1n10/dev": "259:9\n",
	}
	mount := func(number, source string) tree {
		return tree{"/proc/self/mountinfo": "24 1 " + number + " / /data rw - ext4 " + source + " rw\n"}
	}
	for _, c := range []struct {
		want    string
		changes []tree
	}{
		{"no such PCI device", []tree{{testDevice + "/class": ""}}},
		{"class 0x020000, not an NVMe controller", []tree{{testDevice + "/class": "0x020000\n"}}},
		{"intel_iommu=on", []tree{{testDevice + "/iommu_group": ""}}},
		{"behind no IOMMU", []tree{{sysfs.PCIDevices + "/7/name": "vfio-noiommu\n"}}},
		{"driver_override && echo 0000:01:00.0 > /sys/bus/pci/drivers_probe", []tree{{testDevice + "/driver": ""}}},
		{"echo 0000:01:00.0 > /sys/bus/pci/devices/0000:01:00.0/driver/unbind", []tree{kernels}},
		{"bound to the kernel's nvme driver", []tree{kernels, mount("259:9", "/dev/nvme1n10")}},
		{"/dev/nvme1n1p2 is mounted on /data; unmount it", []tree{kernels, mount("259:2", "/dev/root")}},
		{"/dev/nvme1n1 is mounted", []tree{kernels, mount("0:31", "/dev/nvme1n1"), {testDevice + "/iommu_group": ""}}},
		{"swapoff", []tree{kernels, {"/proc/swaps": "Filename Type\n/dev/nvme1n1p2   partition\n"}}},
		{"part of md0", []tree{kernels, {"/sys/class/block/nvme1n1/holders/md0": "->../md0"}}},
		{"dev/vfio/7: no such file or directory; run modprobe vfio-pci", nil},
	} {
		_, err := syntheticHost(t, c.changes...).open(testAddress)
		require.ErrorContains(t, err, c.want)
		require.NotContains(t, err.Error(), "%!")
	}
}

func TestGroupsOtherDriversAreNamed(t *testing.T) {
	const members = "/sys/kernel/iommu_groups/7/devices/"
	h := syntheticHost(t, tree{
		members + testAddress: "->x", members + "0000:00:01.0": "->x", members + "0000:01:00.1": "->x",
		sysfs.PCIDevices + "/0000:00:01.0/driver": "->../pcieport", sysfs.PCIDevices + "/0000:01:00.1/driver": "->../ahci",
	})
	require.ErrorContains(t, h.notViable("7"), "drives 0000:01:00.1 (ahci) in it")
}
