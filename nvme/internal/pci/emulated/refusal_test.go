//go:build guest && linux

package emulated

import (
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nvme"
)

const nobody = 65534

func requireRefusal(t *testing.T, err error, words string) {
	t.Helper()
	t.Log(err)
	require.ErrorContains(t, err, words)
}

func tryOpen(url string) error {
	device, err := nvme.Open(url)
	if err != nil {
		return err
	}
	return device.Close()
}

// tryOpenAsNobody gives up root on one thread, which then ends.
func tryOpenAsNobody(url string) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, nobody, nobody, nobody); errno != 0 {
			result <- errno
			return
		}
		result <- tryOpen(url)
	}()
	return <-result
}

func testKernelsDrive(t *testing.T) {
	url, dir := urlOf(mountedSlot, 1), t.TempDir()
	require.NoError(t, unix.Mount(kernelDisk(t, mountedSlot, 1), dir, "ext4", 0, ""))
	err := tryOpen(url)
	require.NoError(t, unix.Unmount(dir, 0))
	requireRefusal(t, err, "is mounted on "+dir)
	require.ErrorIs(t, err, unix.EBUSY)
	requireRefusal(t, tryOpen(url), "bound to the kernel's nvme driver")

	// These are the steps that the errors give.
	address := []byte(mountedSlot.Address())
	require.NoError(t, os.WriteFile(sysfs(mountedSlot, "driver_override"), []byte("vfio-pci\n"), 0))
	require.NoError(t, os.WriteFile(sysfs(mountedSlot, "driver/unbind"), address, 0))
	requireRefusal(t, tryOpen(url), "not bound to vfio-pci")
	require.NoError(t, os.WriteFile("/sys/bus/pci/drivers_probe", address, 0))
	require.NoError(t, tryOpen(url))
}

func testRefusals(t *testing.T) {
	_, err := sharedSlot.BindVFIO()
	require.NoError(t, err)
	for url, words := range map[string]string{
		"pci:0000:00:1d.0":              "no such PCI device",
		"pci:0000:00:00.0":              "not an NVMe controller",
		urlOf(sharedSlot, 1):            "0000:00:04.1 (nvme)",
		urlOf(mainSlot, 9):              "choose ns= from [1 2 3 4 5 6]",
		urlOf(mainSlot, withMetadata):   "8 bytes of metadata",
		urlOf(mainSlot, withProtection): "protection information",
	} {
		requireRefusal(t, tryOpen(url), words)
	}
	open(t, urlOf(mainSlot, smallBlocks))
	requireRefusal(t, tryOpen(urlOf(mainSlot, largeBlocks)), "already open")
}

func testUnprivileged(t *testing.T, group string) {
	url := urlOf(mainSlot, smallBlocks)
	requireRefusal(t, tryOpenAsNobody(url), "chown it")
	require.NoError(t, os.Chown(group, nobody, nobody))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 8 << 20, Max: 8 << 20}))
	requireRefusal(t, tryOpenAsNobody(url+"&memory=16MiB"), "raise ulimit -l")
	require.NoError(t, tryOpenAsNobody(url), "the defaults fit the usual limit")
}
