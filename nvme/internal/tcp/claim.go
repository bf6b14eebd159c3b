package tcp

import (
	"fmt"
	"syscall"

	"github.com/duet/duet/nvme/internal/partition"
)

// A target lets any number of hosts in, so a second opener can be refused only on this machine.
var errClaimed = fmt.Errorf("the namespace is already open on this machine: %w; close it there first", syscall.EBUSY)

func (d *driver) claimName() string { return d.endpoint.subsystem + " " + d.first.identity }

func partitionName(namespace string, number int) string {
	return fmt.Sprint(namespace, " partition ", number)
}

// claimWhole holds a namespace's name, and makes sure that nobody holds the name of one of its partitions.
func claimWhole(namespace string) (release func(), err error) {
	if release, err = claim(namespace); err != nil {
		return nil, err
	}
	for number := 1; number <= partition.MaxNumber; number++ {
		releasePartition, err := claim(partitionName(namespace, number))
		if err != nil {
			release()
			return nil, fmt.Errorf("partition %d: %w", number, err)
		}
		releasePartition()
	}
	return release, nil
}

// ClaimPartition implements [block.PartitionClaimer]. It holds the namespace's name only while it takes the partition's.
func (d *driver) ClaimPartition(number int, _, _ int64) error {
	release, err := claim(d.claimName())
	if err != nil {
		return err
	}
	defer release()
	d.releaseClaim, err = claim(partitionName(d.claimName(), number))
	return err
}
