package nvme

import (
	"io/fs"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/partition"
)

// A Partition is an entry of a disk's GPT or MBR. The option partition=N opens one.
type Partition struct {
	// Number counts from 1, as Linux does. An MBR's logical partitions start at 5.
	Number int
	// Offset and Size are in bytes.
	Offset, Size int64
	// Type is a GUID in a GPT, and two hexadecimal digits in an MBR. Only a GPT has a Name.
	Type, Name string
}

// Partition says which part of its disk the device is. It is zero for a whole disk.
func (d *Device) Partition() Partition { return d.partition }

// Partitions reads the device's partition table. A device without one has no partitions.
func (d *Device) Partitions() ([]Partition, error) {
	entries, err := d.readTable()
	var all []Partition
	for _, e := range entries {
		all = append(all, Partition(e))
	}
	return all, err
}

func (d *Device) readTable() ([]partition.Entry, error) {
	sectorSize := d.info.BlockSize
	// Tools count an image in sectors of 512 bytes, whatever disk it lies on.
	if image, ok := d.driver.(interface{ IsImage() bool }); ok && image.IsImage() {
		sectorSize = 512
	}
	return partition.Read(d, d.info.Size, sectorSize)
}

// narrow turns a whole disk, which nobody uses yet, into one of its partitions.
func (d *Device) narrow(number int, claim bool) error {
	entries, err := d.readTable()
	if err != nil {
		return err
	}
	found, err := partition.Find(entries, number, d.info.Size, d.info.BlockSize)
	if err != nil {
		return err
	}
	if shared, ok := d.driver.(block.PartitionClaimer); ok && claim {
		if err := shared.ClaimPartition(number, found.Offset, found.Size); err != nil {
			return err
		}
	}
	d.partition, d.info.Size = Partition(found), found.Size
	d.shared.splitter.base = found.Offset
	return nil
}

// Inspect describes the device at url, even if it is a file: or tcp:// device
// that other programs have open. It writes nothing.
func (c Config) Inspect(url string) (Description, error) {
	c.ReadOnly = true
	d, err := c.open(url, false)
	if err != nil {
		return Description{}, &fs.PathError{Op: "open", Path: url, Err: err}
	}
	return d.Describe(), d.Close()
}
