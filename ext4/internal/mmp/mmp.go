package mmp

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/layout"
)

// The protocol's intervals, in seconds.
const (
	defaultUpdateInterval = 5
	minCheckInterval      = 5
	maxCheckInterval      = 300
)

// A Claim is the right to write to a volume.
type Claim struct {
	disk       *disk.Disk
	number     uint64
	sum        layout.Sum
	block      layout.MMPBlock
	stop, done chan struct{}
}

// Acquire claims a volume that has the feature mmp. It gives EBUSY if the volume
// is in use. From then on, every call of d fails once another machine has taken
// the volume. The protocol's unit of time is second, which tests shorten.
func Acquire(d *disk.Disk, geo *layout.Geometry, super layout.Super, second time.Duration) (*Claim, error) {
	c := &Claim{disk: d, number: super.MMPBlock(), sum: geo.Sum, stop: make(chan struct{}), done: make(chan struct{})}
	if c.number <= geo.FirstBlock || c.number >= geo.Blocks {
		return nil, fmt.Errorf("%w: the mmp block is outside the volume; remove the feature with: tune2fs -f -O ^mmp DEVICE-OR-IMAGE", layout.ErrDamaged)
	}
	var err error
	c.block, err = d.Watch(c.number, func(found []byte) error { return inUse(found) })
	if err != nil {
		return nil, err
	}
	update := min(cmp.Or(super.MMPUpdateInterval(), defaultUpdateInterval), maxCheckInterval)

	// Linux does not wait for a clean volume. A short wait settles the race of
	// two machines that both find it clean: only the later write survives it.
	wait := second / 4
	switch sequence := c.block.Sequence(); {
	case !c.block.HasMagic():
		return nil, layout.Damaged("the mmp block has the wrong magic number")
	case sequence == layout.MMPClean && c.block.ChecksumOK(c.sum):
	case sequence > layout.MaxMMPSequence && sequence != layout.MMPClean:
		return nil, inUse(c.block)
	default: // a wrong checksum comes here too, because a power cut can tear an update
		check := min(max(update, minCheckInterval, c.block.CheckInterval()), 2*maxCheckInterval)
		wait = time.Duration(min(2*check+1, check+60)) * second
		time.Sleep(wait)
		if err := d.Check(); err != nil {
			return nil, err
		}
	}

	node, _ := os.Hostname()
	c.block.SetWriter(node, "duet", min(max(2*update, minCheckInterval), maxCheckInterval))
	if err := cmp.Or(c.write(1+rand.Uint32N(layout.MaxMMPSequence)), d.Flush()); err != nil {
		return nil, err
	}
	time.Sleep(wait)
	if err := d.Check(); err != nil {
		return nil, err
	}
	go c.heartbeat(time.Duration(update) * second)
	return c, nil
}

func inUse(block layout.MMPBlock) error {
	if block.Sequence() > layout.MaxMMPSequence && block.Sequence() != layout.MMPClean {
		return fmt.Errorf("e2fsck or another tool on %q has claimed the volume (mmp): %w; wait for it, or if it was killed, "+
			"run: tune2fs -f -E clear_mmp DEVICE-OR-IMAGE", block.Node(), syscall.EBUSY)
	}
	return fmt.Errorf("the machine %q has claimed the volume (mmp): %w; unmount or close it there", block.Node(), syscall.EBUSY)
}

func (c *Claim) write(sequence uint32) error {
	c.block.Update(sequence, time.Now(), c.sum)
	return c.disk.Write(c.block, c.number)
}

// renew writes a sequence number unless the block has been taken over.
func (c *Claim) renew(sequence uint32) error {
	if err := c.disk.Check(); err != nil {
		return err
	}
	return c.write(sequence)
}

// heartbeat ends at the first failure, which stays in the disk's Fault.
func (c *Claim) heartbeat(interval time.Duration) {
	defer close(c.done)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for c.renew(c.block.Sequence()%layout.MaxMMPSequence+1) == nil {
		select {
		case <-c.stop:
			return
		case <-ticker.C:
		}
	}
}

// Release ends the claim, and marks the volume as free unless the disk has a fault.
func (c *Claim) Release() error {
	close(c.stop)
	<-c.done
	if err := c.disk.Fault(); err != nil {
		return err
	}
	return cmp.Or(c.renew(layout.MMPClean), c.disk.Flush())
}
