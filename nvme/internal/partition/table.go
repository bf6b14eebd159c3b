package partition

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/diskfs/go-diskfs/partition/gpt"
	"github.com/diskfs/go-diskfs/partition/mbr"
)

const (
	// MaxNumber is the highest number that a partition can have, as in Linux.
	MaxNumber = 255
	// firstLogical is the number of the first partition inside an MBR's extended partition.
	firstLogical = 5
)

// An Entry is one partition.
type Entry struct {
	Number       int
	Offset, Size int64
	Type, Name   string
}

// Read returns the partitions of a disk of size bytes, or none if it has no
// table. An MBR does not say what it counts in, so sectorSize does.
func Read(disk io.ReaderAt, size int64, sectorSize int) ([]Entry, error) {
	r := &reader{disk: disk, size: size}
	entries, err := read(r, sectorSize)
	if r.failure != nil {
		return nil, fmt.Errorf("read the partition table: %w", r.failure)
	}
	if err != nil {
		return nil, fmt.Errorf("the partition table is damaged: %w; check it with sfdisk --verify", err)
	}
	return entries, nil
}

func read(r *reader, sectorSize int) ([]Entry, error) {
	first, err := mbr.Read(r.from(0), sectorSize, sectorSize)
	if err != nil {
		return nil, nil //nolint:nilerr // the first sector holds something else
	}
	// Like Linux, believe a GPT only behind its protective MBR, or it may be left over from an earlier use.
	if slices.ContainsFunc(first.Partitions, func(p *mbr.Partition) bool { return p.Type == mbr.GPTProtective }) {
		return readGPT(r, sectorSize)
	}
	return readMBR(r, first, int64(sectorSize))
}

// readGPT tries each size of sector, because an image may have been made for another than its file has.
func readGPT(r *reader, usual int) (entries []Entry, err error) {
	for _, sector := range []int{usual, 512, 4096} {
		table, failure := gpt.Read(r.from(0), sector, sector)
		if failure != nil {
			if err == nil {
				err = failure
			}
			continue
		}
		for _, p := range table.Partitions {
			if p.Start > p.End || p.End >= 1<<62/uint64(sector) {
				return nil, fmt.Errorf("partition %d runs from sector %d to %d", p.Index, p.Start, p.End)
			}
			if p.Index <= MaxNumber {
				entries = append(entries, Entry{p.Index, int64(p.Start) * int64(sector), int64(p.Size), string(p.Type), p.Name})
			}
		}
		return entries, nil
	}
	return nil, err
}

func isExtended(p *mbr.Partition) bool {
	return p.Size > 0 && (p.Type == mbr.ExtendedCHS || p.Type == mbr.ExtendedLBA || p.Type == mbr.LinuxExtended)
}

func holdsData(p *mbr.Partition) bool { return p.Size > 0 && !isExtended(p) }

func entryOf(p *mbr.Partition, number int, base, sector int64) Entry {
	return Entry{Number: number, Offset: base + int64(p.Start)*sector, Size: int64(p.Size) * sector, Type: fmt.Sprintf("%02x", byte(p.Type))}
}

func readMBR(r *reader, table *mbr.Table, sector int64) (entries []Entry, err error) {
	for _, p := range table.Partitions {
		if holdsData(p) {
			entries = append(entries, entryOf(p, p.Index, 0, sector))
		}
	}
	i := slices.IndexFunc(table.Partitions, isExtended)
	if i < 0 {
		return entries, nil
	}
	// An extended partition is a chain of records in the form of an MBR. Each
	// locates its partition from itself, and the next record from the first.
	extended := int64(table.Partitions[i].Start) * sector
	for at, number, records := extended, firstLogical, 0; records <= MaxNumber; records++ {
		record, err := mbr.Read(r.from(at), int(sector), int(sector))
		if err != nil {
			return entries, nil //nolint:nilerr // for Linux too, the chain ends here
		}
		for _, p := range record.Partitions {
			if holdsData(p) && number <= MaxNumber {
				entries = append(entries, entryOf(p, number, at, sector))
				number++
			}
		}
		next := slices.IndexFunc(record.Partitions, isExtended)
		if next < 0 {
			return entries, nil
		}
		at = extended + int64(record.Partitions[next].Start)*sector
	}
	return nil, errors.New("the chain of logical partitions does not end")
}

// Find returns a partition if it is safe to use on a disk of size bytes in blocks of blockSize.
// It leaves out a last block that the partition does not fill.
func Find(entries []Entry, number int, size int64, blockSize int) (Entry, error) {
	if len(entries) == 0 {
		return Entry{}, errors.New("the disk has no partitions; leave out the option partition, or make some with sfdisk")
	}
	i := slices.IndexFunc(entries, func(e Entry) bool { return e.Number == number })
	if i < 0 {
		var numbers []int
		for _, e := range entries {
			numbers = append(numbers, e.Number)
		}
		return Entry{}, fmt.Errorf("the disk has no partition %d; give partition= one of %v", number, numbers)
	}
	e := entries[i]
	for _, other := range entries {
		if other.Number != number && other.Offset < e.Offset+e.Size && e.Offset < other.Offset+other.Size {
			return Entry{}, fmt.Errorf("partition %d overlaps partition %d; mend the table with sfdisk", number, other.Number)
		}
	}
	switch {
	case e.Offset == 0:
		return Entry{}, fmt.Errorf("partition %d covers the partition table; leave out the option partition", number)
	case e.Size > size-e.Offset:
		return Entry{}, fmt.Errorf("partition %d ends at byte %d of a disk of %d; if the disk is a copy, copy all of it", number, e.Offset+e.Size, size)
	case e.Offset%int64(blockSize) != 0 || e.Size < int64(blockSize):
		return Entry{}, fmt.Errorf("partition %d does not lie on the device's blocks of %d bytes; for an image, add the options direct=false&block=512", number, blockSize)
	}
	e.Size -= e.Size % int64(blockSize)
	return e, nil
}
