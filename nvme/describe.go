package nvme

import "errors"

// A Description is all that a device says about itself. It can be encoded as JSON.
type Description struct {
	Info Info
	// Partition is the part of its disk that the device is, and Partitions are those within it.
	Partition  Partition
	Partitions []Partition
	// Health is nil if the device has no SMART log.
	Health *Health
	// PartitionsError and HealthError say why those could not be read.
	PartitionsError, HealthError string
}

// Describe reads the device's partition table and its SMART log.
func (d *Device) Describe() Description {
	found := Description{Info: d.info, Partition: d.partition}
	var err error
	found.Partitions, err = d.Partitions()
	if err != nil {
		found.PartitionsError = err.Error()
	}
	switch health, err := d.Health(); {
	case err == nil:
		found.Health = &health
	case !errors.Is(err, errors.ErrUnsupported):
		found.HealthError = err.Error()
	}
	return found
}
