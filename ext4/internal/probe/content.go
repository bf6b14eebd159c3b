package probe

import "fmt"

const (
	useAnother   = "name another disk, or mount this one with the kernel"
	notForFiles  = "name another disk"
	convertImage = "convert it with: qemu-img convert -O raw IMAGE NEW-IMAGE"
	openInside   = "open the device that the kernel makes of it instead"
	unpack       = "unpack it first"
	openPart     = "name a partition, as in URL?partition=1; duet disk info URL lists them"
)

// signatures lists the contents that have a magic number at one of a few offsets from the start.
var signatures = []struct {
	content
	magic   string
	offsets []int64
}{
	{content{"a LUKS encrypted volume", "unlock it with: cryptsetup open DEVICE-OR-IMAGE NAME, and open file:/dev/mapper/NAME"}, "LUKS\xba\xbe", []int64{0}},
	{content{"an LVM physical volume", "open one of its logical volumes instead, as in file:/dev/GROUP/VOLUME"}, "LVM2 001", []int64{24, 536, 1048, 1560}},
	{content{"a BitLocker encrypted volume", notForFiles}, "-FVE-FS-", []int64{3}},
	{content{"a bcache device", openInside}, "\xc6\x85\x73\xf6\x4e\x1a\x45\xca\x82\x65\xf5\x7f\x48\xba\x6d\x81", []int64{4120}},
	{content{"a VDO volume", openInside}, "dmvdo001", []int64{0}},
	{content{"a dm-integrity volume", openInside}, "integrt\x00", []int64{0}},
	{content{"a Stratis pool member", notForFiles}, "!Stra0tis\x86\xff\x02\x5e\x41rh", []int64{516, 4612}},
	{content{"a Ceph BlueStore device", notForFiles}, "bluestore block device", []int64{0}},
	{content{"an Oracle ASM disk", notForFiles}, "ORCLDISK", []int64{32}},

	{content{"a qcow2 image", convertImage}, "QFI\xfb", []int64{0}},
	{content{"a QED image", convertImage}, "QED\x00", []int64{0}},
	{content{"a VMDK image", convertImage}, "KDMV", []int64{0}},
	{content{"a VMDK image", convertImage}, "# Disk DescriptorFile", []int64{0}},
	{content{"a VDI image", convertImage}, "\x7f\x10\xda\xbe", []int64{64}},
	{content{"a VHD image", convertImage}, "conectix", []int64{0}},
	{content{"a VHDX image", convertImage}, "vhdxfile", []int64{0}},
	{content{"gzip data", unpack}, "\x1f\x8b\x08", []int64{0}},
	{content{"xz data", unpack}, "\xfd7zXZ\x00", []int64{0}},
	{content{"zstd data", unpack}, "\x28\xb5\x2f\xfd", []int64{0}},
	{content{"a tar archive", unpack}, "ustar", []int64{257}},

	// The magic number ends the first page, and machines differ in the size of that.
	{content{"swap space", notForFiles}, "SWAPSPACE2", []int64{4086, 8182, 16374, 32758, 65526}},
	{content{"swap space", notForFiles}, "SWAP-SPACE", []int64{4086, 8182, 16374, 32758, 65526}},
	{content{"swap space with a hibernated system", notForFiles}, "S1SUSPEND", []int64{4086, 8182, 16374, 32758, 65526}},

	{content{"an XFS file system", useAnother}, "XFSB", []int64{0}},
	{content{"a Btrfs file system", useAnother}, "_BHRfS_M", []int64{65600}},
	{content{"a bcachefs file system", useAnother}, "\xc6\x85\x73\xf6\x66\xce\x90\xa9\xd9\x6a\x60\xcf\x80\x3d\xf7\xef", []int64{4120}},
	{content{"a ZFS pool member", notForFiles}, "\x11\x7a\x0c\xb1\x7a\xda\x10\x02", []int64{128<<10 - 40, 384<<10 - 40}}, // the checksum of a label
	{content{"an F2FS file system", useAnother}, "\x10\x20\xf5\xf2", []int64{1024}},
	{content{"an EROFS file system", useAnother}, "\xe2\xe1\xf5\xe0", []int64{1024}},
	{content{"a SquashFS file system", useAnother}, "hsqs", []int64{0}},
	{content{"an NTFS file system", useAnother}, "NTFS    ", []int64{3}},
	{content{"an exFAT file system", useAnother}, "EXFAT   ", []int64{3}},
	{content{"a FAT file system", useAnother}, "FAT32   ", []int64{82}},
	{content{"a FAT file system", useAnother}, "FAT16   ", []int64{54}},
	{content{"a FAT file system", useAnother}, "FAT12   ", []int64{54}},
	{content{"an ISO 9660 file system", useAnother}, "CD001", []int64{32769}},
	{content{"a UDF file system", useAnother}, "BEA01", []int64{32769}},
	{content{"a JFS file system", useAnother}, "JFS1", []int64{32768}},
	{content{"a ReiserFS file system", useAnother}, "ReIsEr", []int64{65588, 65536}},
	{content{"a GFS2 file system", useAnother}, "\x01\x16\x19\x70", []int64{65536}},
	{content{"an OCFS2 file system", useAnother}, "OCFSV2", []int64{1024, 2048, 4096, 8192}},
	{content{"an APFS container", notForFiles}, "NXSB", []int64{32}},
	{content{"an HFS+ file system", useAnother}, "H+\x00\x04", []int64{1024}},
}

func fixedSignature(d *disk) *content {
	for i := range signatures {
		s := &signatures[i]
		for _, off := range s.offsets {
			if d.has(off, s.magic) {
				return &s.content
			}
		}
	}
	return nil
}

// partitionTable finds a GPT (UEFI 2.10, section 5.3) or an MBR with a partition in it (section 5.2.1).
func partitionTable(d *disk) *content {
	if d.has(sectorSize, "EFI PART") || d.has(4096, "EFI PART") {
		return &content{"a GPT partition table", openPart}
	}
	const atEntries, entries, entryLen = 446, 4, 16
	if !d.has(atEntries+entries*entryLen, "\x55\xaa") {
		return nil
	}
	// A boot loader may have put its code here, which is unlikely to pass for entries.
	var found *content
	for i := range int64(entries) {
		entry := d.read(atEntries+i*entryLen, entryLen)
		bootable, kind, first, count := entry[0], entry[4], le.Uint32(entry[8:]), le.Uint32(entry[12:])
		if bootable&0x7f != 0 {
			return nil
		}
		if kind != 0 && first > 0 && count > 0 && int64(first) < d.size/sectorSize {
			found = &content{"an MBR partition table", openPart}
		}
	}
	return found
}

// backupSuperblock finds an ext4 volume whose first superblock was overwritten, by the copy in its second block group.
func backupSuperblock(d *disk) *content {
	const atMagic, atGroup = 56, 90
	for _, place := range []struct{ block, blockSize int64 }{{32768, 4096}, {16384, 2048}, {8193, 1024}} {
		if at := place.block * place.blockSize; d.has(at+atMagic, "\x53\xef") && d.has(at+atGroup, "\x01\x00") {
			return &content{
				"an ext4 volume that has lost its first superblock",
				fmt.Sprintf("restore it with: e2fsck -y -b %d -B %d DEVICE-OR-IMAGE", place.block, place.blockSize),
			}
		}
	}
	return nil
}

// unknownData reads the first and the last MiB, where every format keeps something, and samples the rest.
func unknownData(d *disk) *content {
	const edge, samples = 1 << 20, 64
	var places []int64
	for off := int64(0); off < min(edge, d.size); off += chunkSize {
		places = append(places, off, d.size-1-off)
	}
	for i := int64(0); i < samples && d.size > 0; i++ {
		places = append(places, d.size/samples*i)
	}
	for _, off := range places {
		if !d.erased(off) {
			return &content{"data that Duet does not recognise", "check that it is the right disk; wipefs DEVICE-OR-IMAGE lists the signatures on it"}
		}
	}
	return nil
}
