package probe

// mdMagic starts every superblock of Linux's software RAID. The layouts are in <linux/raid/md_p.h>.
const (
	mdMagic          = "\xfc\x4e\x2b\xa9"
	mdMagicBigEndian = "\xa9\x2b\x4e\xfc" // version 0.90 is in its machine's byte order
)

const openTheArray = "assemble the array, and open that instead, as in file:/dev/md0"

func mdMember(version string) *content {
	return &content{"a member of a Linux RAID array (md, metadata " + version + ")", openTheArray}
}

// hasMD1 reports whether an md superblock of version 1 is at off. It records its own place.
func (d *disk) hasMD1(off int64) bool {
	const atMajorVersion, atOwnSector = 4, 144
	b := d.read(off, atOwnSector+8)
	return d.has(off, mdMagic) && le.Uint32(b[atMajorVersion:]) == 1 && le.Uint64(b[atOwnSector:]) == uint64(off/sectorSize)
}

// leadingRAID finds the metadata that lies before a member's data.
func leadingRAID(d *disk) *content {
	switch {
	case d.hasMD1(0):
		return mdMember("1.1")
	case d.hasMD1(4096):
		return mdMember("1.2")
	case d.has(4640, "\xf0\x16\x78\x5a"), d.has(4640, "\xfd\x16\x78\x5a"):
		return firmwareMember("HighPoint")
	}
	return nil
}

func firmwareMember(vendor string) *content {
	return &content{"a member of a RAID array (" + vendor + " metadata)", openTheArray}
}

// firmwareRAID lists the formats of RAID controllers and of motherboards'
// firmware. Each has a magic number in one of a few sectors, counted from the end.
var firmwareRAID = []struct {
	vendor  string
	sectors []int64
	magic   string
}{
	{"Intel", []int64{2, 16}, "Intel Raid ISM Cfg Sig. "}, // 16 is for sectors of 4 KiB
	{"DDF", []int64{1, 8, 257}, "\xde\x11\xde\x11"},
	{"LSI", []int64{1}, "$XIDE$"},
	{"NVIDIA", []int64{2}, "NVIDIA  "},
	{"Promise", []int64{63, 255, 256, 16, 399, 591, 675, 735, 911, 974, 991, 951, 3087}, "Promise Technology, Inc."},
	{"Adaptec", []int64{1}, "\x37\xfc\x4d\x1e"},
	{"HighPoint", []int64{11}, "\xf3\x16\x78\x5a"},
	{"HighPoint", []int64{11}, "\xfd\x16\x78\x5a"},
}

func anyTrailingRAID(d *disk) *content { return trailingRAID(d, 0) }

// trailingRAID finds the metadata that lies after a member's data, at from or later.
// A mirror's member of this kind looks like a plain volume.
func trailingRAID(d *disk, from int64) *content {
	if at := d.fromEnd(1, 64<<10); at >= from && (d.has(at, mdMagic+"\x00\x00\x00\x00") || d.has(at, mdMagicBigEndian+"\x00\x00\x00\x00")) {
		return mdMember("0.90")
	}
	if at := d.fromEnd(2, 4096); at >= from && d.hasMD1(at) {
		return mdMember("1.0")
	}
	if at := d.fromEnd(1, 4096); at >= from && isDRBD(d.read(at+60, 4)) {
		return &content{"one copy of a DRBD mirror", "open the DRBD device on its primary node instead, as in file:/dev/drbd0"}
	}
	for _, format := range firmwareRAID {
		for _, n := range format.sectors {
			if at := d.fromEnd(n, sectorSize); at >= from && d.has(at, format.magic) {
				return firmwareMember(format.vendor)
			}
		}
	}
	if at := d.fromEnd(1, sectorSize); at >= from {
		return checksummedRAID(d.read(at, sectorSize))
	}
	return nil
}

// isDRBD knows the magic numbers of the metadata of DRBD 0.7 to 9.
func isDRBD(magic []byte) bool {
	return string(magic[:3]) == "\x83\x74\x02" && magic[3] >= 0x6a && magic[3] <= 0x6d
}

// checksummedRAID finds the formats whose magic number, in the last sector, is too weak to go by alone.
func checksummedRAID(b []byte) *content {
	sumOfWords := func(n int) (sum uint16) {
		for i := 0; i < n; i += 2 {
			sum += le.Uint16(b[i:])
		}
		return sum
	}
	const viaSummed = 50
	var viaSum byte
	for _, v := range b[:viaSummed] {
		viaSum += v
	}
	switch {
	case string(b[:2]) == "JM" && sumOfWords(128) <= 1:
		return firmwareMember("JMicron")
	case le.Uint32(b[0x60:]) == 0x2f000000 && sumOfWords(0x140) == 0:
		return firmwareMember("Silicon Image")
	case le.Uint16(b) == 0xaa55 && b[2] <= 2 && viaSum == b[viaSummed]:
		return firmwareMember("VIA")
	}
	return nil
}
