package layout

import (
	"fmt"
	"strings"
)

// Compat features may be ignored by a program that does not know them.
type Compat uint32

// Incompat features must be known to read the volume.
type Incompat uint32

// ROCompat features must be known to write to it.
type ROCompat uint32

// The features that this module acts on.
const (
	HasJournal   Compat = 0x4
	ExtAttr      Compat = 0x8
	DirIndex     Compat = 0x20
	SparseSuper2 Compat = 0x200
	OrphanFile   Compat = 0x1000

	FileType      Incompat = 0x2
	NeedsRecovery Incompat = 0x4
	MetaBG        Incompat = 0x10
	Extents       Incompat = 0x40
	Is64Bit       Incompat = 0x80
	MMP           Incompat = 0x100
	FlexBG        Incompat = 0x200
	EAInode       Incompat = 0x400
	CsumSeed      Incompat = 0x2000
	LargeDir      Incompat = 0x4000

	SparseSuper   ROCompat = 0x1
	LargeFile     ROCompat = 0x2
	HugeFile      ROCompat = 0x8
	GDTCsum       ROCompat = 0x10
	DirNlink      ROCompat = 0x20
	ExtraIsize    ROCompat = 0x40
	Bigalloc      ROCompat = 0x200
	MetadataCsum  ROCompat = 0x400
	OrphanPresent ROCompat = 0x10000

	quota    ROCompat = 0x100
	readOnly ROCompat = 0x1000
	project  ROCompat = 0x2000
)

const (
	writableIncompat = FileType | NeedsRecovery | MetaBG | Extents | Is64Bit | MMP | FlexBG | CsumSeed | LargeDir
	readableIncompat = writableIncompat | EAInode
	writableROCompat = SparseSuper | LargeFile | HugeFile | GDTCsum | DirNlink | ExtraIsize | MetadataCsum | OrphanPresent
)

// The names are those that mke2fs -O takes.
var (
	incompatNames = map[Incompat]string{
		0x1: "compression", 0x8: "journal_dev", EAInode: "ea_inode", 0x1000: "dirdata",
		0x8000: "inline_data", 0x10000: "encrypt", 0x20000: "casefold",
	}
	roCompatNames = map[ROCompat]string{
		0x80: "snapshot", quota: "quota", Bigalloc: "bigalloc", 0x800: "replica", readOnly: "read-only",
		project: "project", 0x4000: "shared_blocks", 0x8000: "verity",
	}
)

func featureNames[F ~uint32](set F, names map[F]string, class string) (list []string) {
	for bit := F(1); bit != 0; bit <<= 1 {
		switch {
		case set&bit == 0:
		case names[bit] != "":
			list = append(list, names[bit])
		default:
			list = append(list, fmt.Sprintf("unknown %s feature %#x", class, uint32(bit)))
		}
	}
	return list
}

// Unreadable names the features that keep the volume from being read, if any.
func (s Super) Unreadable() string {
	return strings.Join(append(
		featureNames(s.Incompat()&^readableIncompat, incompatNames, "incompat"),
		featureNames(s.ROCompat()&Bigalloc, roCompatNames, "ro_compat")...), ", ")
}

// Unwritable names the features that keep the volume from being written, if any.
func (s Super) Unwritable() string {
	return strings.Join(append(
		featureNames(s.Incompat()&^writableIncompat, incompatNames, "incompat"),
		featureNames(s.ROCompat()&^writableROCompat, roCompatNames, "ro_compat")...), ", ")
}

// Removable returns the argument of tune2fs -O that removes all the features
// that Unwritable names. It is empty if tune2fs cannot remove one of them.
func (s Super) Removable() string {
	unwritable := s.ROCompat() &^ writableROCompat
	if s.Incompat()&^writableIncompat != 0 || unwritable&^(quota|readOnly|project) != 0 {
		return ""
	}
	return "^" + strings.Join(featureNames(unwritable, roCompatNames, "ro_compat"), ",^")
}
