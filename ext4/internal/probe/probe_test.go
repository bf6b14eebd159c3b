package probe_test

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/probe"
	"github.com/duet/duet/internal/testkit/testenv"
)

var le = binary.LittleEndian

func newImage(t *testing.T, size int64) string {
	image := filepath.Join(t.TempDir(), "disk.img")
	require.NoError(t, os.WriteFile(image, nil, 0o600))
	require.NoError(t, os.Truncate(image, size))
	return image
}

// run runs a command in which IMAGE stands for the image, and input is standard input.
func run(t *testing.T, command, input, image string) string {
	t.Helper()
	args := strings.Fields(strings.ReplaceAll(command, "IMAGE", image))
	testenv.NeedPrograms(t, args[0])
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s:\n%s", command, output)
	return string(output)
}

func open(t *testing.T, image string) (f *os.File, size int64) {
	f, err := os.OpenFile(image, os.O_RDWR, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	info, err := f.Stat()
	require.NoError(t, err)
	return f, info.Size()
}

func patch(t *testing.T, image string, off int64, data []byte) {
	f, _ := open(t, image)
	_, err := f.WriteAt(data, off)
	require.NoError(t, err)
}

func requireNamed(t *testing.T, image, name string) error {
	t.Helper()
	err := probe.Explain(open(t, image))
	require.ErrorIs(t, err, probe.ErrNotExt4)
	require.ErrorContains(t, err, name)
	require.NotContains(t, err.Error(), "mke2fs")
	return err
}

func TestNamesWhatRealToolsMake(t *testing.T) {
	for _, c := range []struct{ name, blkid, command, input string }{
		{"MBR", `PTTYPE="dos"`, "sfdisk IMAGE", "label: dos\n,\n"},
		{"GPT", `PTTYPE="gpt"`, "sfdisk IMAGE", "label: gpt\n,\n"},
		{"LUKS", "crypto_LUKS", "cryptsetup luksFormat -q --type luks1 --pbkdf-force-iterations 1000 IMAGE -", "synthetic"},
		{"XFS", "xfs", "mkfs.xfs -q IMAGE", ""},
		{"swap", "swap", "mkswap IMAGE", ""},
		{"swap", "swap", "mkswap --pagesize 65536 IMAGE", ""},
		{"FAT", "vfat", "mkfs.fat IMAGE", ""},
		{"qcow2", "", "qemu-img create -f qcow2 IMAGE 16M", ""},
		{"VMDK", "", "qemu-img create -f vmdk IMAGE 16M", ""},
		{"VDI", "", "qemu-img create -f vdi IMAGE 16M", ""},
		{"VHD", "", "qemu-img create -f vpc IMAGE 16M", ""},
		{"VHDX", "", "qemu-img create -f vhdx IMAGE 16M", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			image := newImage(t, 300<<20) // the least that mkfs.xfs takes
			run(t, c.command, c.input, image)
			if c.blkid != "" {
				assert.Contains(t, run(t, "blkid -p IMAGE", "", image), c.blkid)
			}
			_ = requireNamed(t, image, c.name)
		})
	}
}

// pvcreate takes only a block device, so the label is synthetic, and blkid vouches for it.
func TestNamesAnLVMLabel(t *testing.T) {
	label := make([]byte, 512)
	copy(label, "LABELONE\x01")
	copy(label[20:], "\x20\x00\x00\x00LVM2 001"+strings.Repeat("a", 32))
	sum := uint32(0xf597a6cf)
	for _, b := range label[20:] {
		sum ^= uint32(b)
		for range 8 {
			sum = sum>>1 ^ 0xedb88320*(sum&1)
		}
	}
	le.PutUint32(label[16:], sum)
	image := newImage(t, 8<<20)
	patch(t, image, 512, label)
	assert.Contains(t, run(t, "blkid -p IMAGE", "", image), "LVM2_member")
	_ = requireNamed(t, image, "LVM")
}

func TestOnlyABlankDiskGetsTheAdviceToFormat(t *testing.T) {
	const size = 8<<20 + 512
	for _, blank := range [][]byte{nil, make([]byte, 512), make([]byte, size), bytes.Repeat([]byte{0xff}, size)} {
		assert.Equal(t, probe.ErrBlank, probe.Explain(bytes.NewReader(blank), int64(len(blank))))
	}
	for _, off := range []int64{0, 1<<20 - 1, size / 2, size - 1} {
		image := newImage(t, size)
		patch(t, image, off, []byte{1})
		_ = requireNamed(t, image, "does not recognise")
	}
}

func TestAdviceRestoresALostSuperblock(t *testing.T) {
	for _, blockSize := range []string{"1024", "4096"} {
		image := newImage(t, 160<<20)
		run(t, "mke2fs -q -t ext4 -J size=4 -b "+blockSize+" IMAGE", "", image)
		patch(t, image, 0, make([]byte, 2048))
		_, advice, _ := strings.Cut(requireNamed(t, image, "lost its first superblock").Error(), "with: ")
		args := strings.Fields(strings.ReplaceAll(advice, "DEVICE-OR-IMAGE", image))
		_ = exec.CommandContext(t.Context(), args[0], args[1:]...).Run() // it exits with 1 after a repair
		run(t, "e2fsck -fn IMAGE", "", image)
	}
}

// md1 is a synthetic superblock of version 1 for offset off, since mdadm needs the kernel's md driver.
func md1(off int64) []byte {
	b := make([]byte, 256)
	le.PutUint32(b, 0xa92b4efc)
	b[4], b[72], b[92] = 1, 1, 2 // the version, the RAID level and the number of disks
	_, _ = rand.Read(b[16:32])
	le.PutUint64(b[144:], uint64(off/512))
	var sum uint64
	for i := 0; i < len(b); i += 4 {
		sum += uint64(le.Uint32(b[i:]))
	}
	le.PutUint32(b[216:], uint32(sum)+uint32(sum>>32))
	return b
}

func TestRAIDMemberIsRefused(t *testing.T) {
	const size, volume = 10<<20 + 4096, 8 << 20
	md0 := make([]byte, 64)
	le.PutUint32(md0, 0xa92b4efc)
	md0[8], md0[20], md0[28] = 90, 1, 1 // the minor version, the UUID and the RAID level
	for _, c := range []struct {
		name, blkid string
		off         int64
		metadata    []byte
	}{
		{"metadata 0.90", `VERSION="0.90.0"`, 10<<20 - 65536, md0},
		{"metadata 1.0", `VERSION="1.0"`, size - 8192, md1(size - 8192)},
		{"metadata 1.1", `VERSION="1.1"`, 0, md1(0)},
		{"metadata 1.2", `VERSION="1.2"`, 4096, md1(4096)},
		{"DRBD", "drbd", size - 4096 + 60, []byte("\x83\x74\x02\x6b\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x10\x00")},
		{"Intel", "isw_raid_member", size - 1024, []byte("Intel Raid ISM Cfg Sig. 1.1.00")},
		{"LSI", "lsi_mega_raid_member", size - 512, []byte("$XIDE$")},
		{"Promise", "promise_fasttrack_raid_member", size - 63*512, []byte("Promise Technology, Inc.")},
	} {
		t.Run(c.name, func(t *testing.T) {
			image := newImage(t, size)
			f, _ := open(t, image)
			run(t, "mke2fs -q -t ext4 IMAGE 8M", "", image)
			require.NoError(t, probe.CheckWhole(f, size, volume))

			patch(t, image, c.off, c.metadata)
			assert.Contains(t, run(t, "blkid -p IMAGE", "", image), c.blkid)
			err := probe.CheckWhole(f, size, volume)
			assert.ErrorIs(t, err, probe.ErrMember)
			assert.ErrorContains(t, err, c.name)
			_ = requireNamed(t, image, c.name)
			if c.off > volume {
				assert.NoError(t, probe.CheckWhole(f, size, size), "inside the volume it is the content of a file")
			}
		})
	}
}

func TestSuperblockFromBeforeAPartitionTableIsRefused(t *testing.T) {
	const size = 8 << 20
	image := newImage(t, size)
	f, _ := open(t, image)
	run(t, "mke2fs -q -t ext4 IMAGE", "", image)
	patch(t, image, 510, []byte{0x55, 0xaa})
	require.NoError(t, probe.CheckWhole(f, size, size), "a boot sector is no partition table")
	run(t, "sfdisk --wipe never IMAGE", "label: dos\n,\n", image)
	assert.ErrorContains(t, probe.CheckWhole(f, size, size), "MBR")
}

type unreadable struct{}

func (unreadable) ReadAt([]byte, int64) (int, error) { return 0, syscall.EIO }

func TestUnreadableDiskIsNotBlank(t *testing.T) {
	assert.ErrorIs(t, probe.Explain(unreadable{}, 1<<20), syscall.EIO)
	assert.ErrorIs(t, probe.CheckWhole(unreadable{}, 1<<20, 1<<19), syscall.EIO)
}

func FuzzProbe(f *testing.F) {
	f.Add(md1(0), int64(0))
	f.Add(append(make([]byte, 510), 0x55, 0xaa), int64(512))
	f.Fuzz(func(t *testing.T, data []byte, volumeBytes int64) {
		disk, size := bytes.NewReader(data), int64(len(data))
		err := probe.Explain(disk, size)
		require.ErrorIs(t, err, probe.ErrNotExt4)
		if errors.Is(err, probe.ErrBlank) {
			require.Empty(t, bytes.Trim(data[:min(size, 1<<20)], "\x00\xff"))
		}
		if err := probe.CheckWhole(disk, size, volumeBytes); err != nil {
			require.ErrorIs(t, err, probe.ErrMember)
		}
	})
}
