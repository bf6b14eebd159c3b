package vfio

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	testAddress = "0000:01:00.0"
	testDevice  = devicesDir + "/" + testAddress
)

// A tree maps paths to contents. "->" starts a link, and "" is no file.
type tree map[string]string

// syntheticHost has a controller that is bound to vfio-pci, but no /dev/vfio.
func syntheticHost(t *testing.T, changes ...tree) host {
	files := tree{testDevice + "/class": "0x010802\n", testDevice + "/iommu_group": "->../7", testDevice + "/driver": "->../vfio-pci"}
	for _, change := range changes {
		maps.Copy(files, change)
	}
	h := host(t.TempDir())
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
		if target, ok := strings.CutPrefix(content, "->"); ok {
			require.NoError(t, os.Symlink(target, h.path(name)))
		} else if content != "" {
			require.NoError(t, os.WriteFile(h.path(name), []byte(content), 0o600))
		}
	}
	return h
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
		{"behind no IOMMU", []tree{{devicesDir + "/7/name": "vfio-noiommu\n"}}},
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
		devicesDir + "/0000:00:01.0/driver": "->../pcieport", devicesDir + "/0000:01:00.1/driver": "->../ahci",
	})
	require.ErrorContains(t, h.notViable("7"), "drives 0000:01:00.1 (ahci) in it")
}
