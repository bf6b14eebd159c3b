//go:build guest && linux

package emulated

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet/guest"
)

const (
	mainSlot    guest.Slot = iota + 1 // a namespace of each kind
	witnessSlot                       // the kernel's view of the same images
	mountedSlot
	sharedSlot // two functions in one IOMMU group
	smallSlot  // one queue, one vector and short transfers
)

// The namespaces of the controller in mainSlot.
const (
	smallBlocks = iota + 1
	largeBlocks
	faulty
	slow
	withMetadata
	withProtection
)

const (
	imageSize = 16 << 20
	// Reads fail at badRead and writes at badWrite, in the faulty namespace.
	badRead, badWrite = 4 << 20, 5 << 20
	// slowRate is how many bytes the slow namespace reads in a second.
	slowRate = 4096
)

var blockSizes = map[int]int{smallBlocks: 512, largeBlocks: 4096}

func TestMain(m *testing.M) { guest.Main(m) }

func imagePath(dir string, namespace int) string { return filepath.Join(dir, fmt.Sprint(namespace)) }

func blankImage(t *testing.T, path string) string {
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, imageSize))
	return path
}

// drive is guest.Image with further options.
func drive(id, path, options string) []string {
	args := guest.Image(id, path)
	args[len(args)-1] += "," + options
	return args
}

// machine keeps its images in dir.
func machine(t *testing.T, dir string) guest.Machine {
	image := func(name string) string { return blankImage(t, filepath.Join(dir, name)) }
	devices := slices.Concat(guest.NVMe(mainSlot), guest.NVMe(witnessSlot))
	for n, size := range blockSizes {
		path, own, seen := blankImage(t, imagePath(dir, n)), fmt.Sprint("own", n), fmt.Sprint("seen", n)
		devices = slices.Concat(devices,
			drive(own, path, "file.locking=off"), guest.Namespace(mainSlot, n, own, size),
			drive(seen, path, "file.locking=off"), guest.Namespace(witnessSlot, n, seen, size))
	}

	faults := filepath.Join(dir, "faults")
	const rule = "[inject-error]\nevent = \"%s_aio\"\niotype = \"%[1]s\"\nerrno = \"5\"\nsector = \"%d\"\n"
	require.NoError(t, os.WriteFile(faults, fmt.Appendf(fmt.Appendf(nil, rule, "read", badRead/512), rule, "write", badWrite/512), 0o600))

	mke2fs := "/sbin/mke2fs"
	testenv.NeedPrograms(t, mke2fs)
	fileSystem := image("ext4")
	output, err := exec.Command(mke2fs, "-q", "-t", "ext4", fileSystem).CombinedOutput()
	require.NoError(t, err, "%s", output)

	return guest.Machine{
		Timeout: 15 * time.Minute,
		Modules: append([]string{"crc32c_generic", "ext4", "nvme"}, guest.VFIOModules...),
		Devices: slices.Concat(devices,
			guest.Image("faulty", "blkdebug:"+faults+":"+image("faulty")), guest.Namespace(mainSlot, faulty, "faulty", 512),
			drive("slow", image("slow"), fmt.Sprint("throttling.bps-read=", slowRate)), guest.Namespace(mainSlot, slow, "slow", 512),
			guest.Image("metadata", image("metadata")), guest.Namespace(mainSlot, withMetadata, "metadata", 512, "ms=8"),
			guest.Image("protected", image("protected")), guest.Namespace(mainSlot, withProtection, "protected", 512, "ms=8", "pi=1"),
			guest.Image("ext4", fileSystem), guest.NVMe(mountedSlot, "drive=ext4"),
			guest.NVMe(sharedSlot, "multifunction=on"),
			[]string{"-device", fmt.Sprintf("nvme,serial=neighbour,addr=%02x.1", uint8(sharedSlot))},
			guest.Image("small", image("small")), guest.NVMe(smallSlot, "drive=small", "max_ioqpairs=1", "msix_qsize=1", "mdts=2")),
	}
}

func urlOf(slot guest.Slot, namespace int) string {
	return fmt.Sprintf("pci:%s?ns=%d", slot.Address(), namespace)
}

func sysfs(slot guest.Slot, name string) string {
	return filepath.Join("/sys/bus/pci/devices", slot.Address(), name)
}

// kernelDisk returns the device file that the kernel's driver gives a namespace.
func kernelDisk(t *testing.T, slot guest.Slot, namespace int) (path string) {
	require.Eventually(t, func() bool {
		found, _ := filepath.Glob(sysfs(slot, "nvme/nvme*/nvme*n*"))
		for _, dir := range found {
			if id, _ := os.ReadFile(dir + "/nsid"); string(id) == fmt.Sprintln(namespace) {
				path = "/dev/" + filepath.Base(dir)
			}
		}
		return path != ""
	}, 2*time.Minute, 50*time.Millisecond)
	guest.AwaitFile(t, path)
	return path
}
