package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// VirtioNet is the model of a virtio NIC that goes through the IOMMU.
const VirtioNet = "virtio-net-pci,disable-legacy=on,iommu_platform=on"

// VFIOModules are what [Slot.BindVFIO] needs.
var VFIOModules = []string{"vfio-pci", "vfio_iommu_type1"}

// A Slot is a place on the guest's PCI bus, from 1 to 30. Each is an IOMMU group of its own.
type Slot uint8

// NIC returns QEMU's arguments for a NIC. All NICs are on one hub, which leads nowhere else.
func NIC(model string, s Slot) []string {
	return []string{
		"-netdev", fmt.Sprintf("hubport,id=port%d,hubid=0", s),
		"-device", fmt.Sprintf("%s,netdev=port%d,addr=%02[2]x.0,%s", model, s, s.identity()),
	}
}

// IGB returns QEMU's arguments for an Intel 82576 on the hub. Its virtual functions need a PCI Express
// port, which takes the slot. The first such NIC is 0000:01:00.0, the second 0000:02:00.0, and so on.
func IGB(s Slot) []string {
	return []string{
		"-device", fmt.Sprintf("pcie-root-port,id=express%d,chassis=%[1]d,addr=%02[1]x.0", s),
		"-netdev", fmt.Sprintf("hubport,id=port%d,hubid=0", s),
		"-device", fmt.Sprintf("igb,bus=express%d,netdev=port%[1]d,%s", s, s.identity()),
	}
}

// MultiQueueNIC returns QEMU's arguments for a virtio NIC with several queues, and the [Machine.Network] that they
// need. Only a TAP device gives QEMU several queues, so a bridge joins one to the hub. It needs root, and a machine can have one.
func MultiQueueNIC(t *testing.T, s Slot, queues int) ([]string, *testnet.Namespace) {
	t.Helper()
	testenv.NeedPrograms(t, "ip")
	ns := testrig.Namespace(t)
	text, err := ns.Run(exec.Command("sh", "-ec", `ip link add bridge0 up type bridge
		ip tuntap add nic mode tap multi_queue; ip link set nic master bridge0 up
		ip tuntap add hub mode tap; ip link set hub master bridge0 up`))
	require.NoError(t, err, text)
	return []string{
		"-netdev", "tap,id=hub,ifname=hub,vnet_hdr=off,script=no,downscript=no", "-netdev", "hubport,id=bridge,hubid=0,netdev=hub",
		"-netdev", fmt.Sprintf("tap,id=port%d,ifname=nic,queues=%d,script=no,downscript=no", s, queues),
		"-device", fmt.Sprintf("%s,mq=on,vectors=%d,netdev=port%d,addr=%02[3]x.0,%s", VirtioNet, 2*queues+2, s, s.identity()),
	}, ns
}

func (s Slot) identity() string { return fmt.Sprintf("id=%s,mac=%s,romfile=", s.ID(), s.MAC()) }

// Address is the PCI address of the slot's device.
func (s Slot) Address() string { return fmt.Sprintf("0000:00:%02x.0", s) }

// MAC is the hardware address of the slot's NIC.
func (s Slot) MAC() string { return fmt.Sprintf("02:00:00:00:00:%02x", s) }

func (s Slot) path(name string) string {
	return filepath.Join("/sys/bus/pci/devices", s.Address(), name)
}

// Interface returns the kernel's name for the slot's NIC.
func (s Slot) Interface() (string, error) {
	for _, pattern := range []string{"net/*", "virtio*/net/*", "*:00.0/net/*"} {
		if found, _ := filepath.Glob(s.path(pattern)); len(found) > 0 {
			return filepath.Base(found[0]), nil
		}
	}
	return "", fmt.Errorf("%s has no interface; add its driver to the machine's modules", s.Address())
}

// BindVFIO hands the slot's device to vfio-pci, and returns the device file of its group.
func (s Slot) BindVFIO() (string, error) {
	if err := s.Bind("vfio-pci"); err != nil {
		return "", err
	}
	group, err := os.Readlink(s.path("iommu_group"))
	return filepath.Join("/dev/vfio", filepath.Base(group)), err
}

// Bind hands the slot's device to a driver, or with "" to none.
func (s Slot) Bind(driver string) error {
	if !Inside() {
		return errors.New("this is not the guest, and the host's devices are not a test's to take")
	}
	if err := os.WriteFile(s.path("driver/unbind"), []byte(s.Address()), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if driver == "" {
		return nil
	}
	if err := os.WriteFile(s.path("driver_override"), []byte(driver), 0); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join("/sys/bus/pci/drivers", driver, "bind"), []byte(s.Address()), 0)
}
