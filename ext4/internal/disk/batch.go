package disk

import (
	"cmp"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/nvme"
)

const (
	// Parallel is the most calls that one batch has open on the device.
	Parallel = 16
	// maxGather is the most bytes of neighbouring blocks that go in one call. It is what nvme.Device copies at once.
	maxGather = 256 << 10
)

// A Block is the contents of one block, and its place.
type Block struct {
	Number uint64
	Data   []byte
}

var gatherBuffers = sync.Pool{New: func() any { return new([maxGather]byte) }}

// WriteAll sorts blocks, and writes them in few calls that overlap.
func (d *Disk) WriteAll(blocks []Block) error {
	slices.SortFunc(blocks, func(a, b Block) int { return cmp.Compare(a.Number, b.Number) })
	var calls errgroup.Group
	calls.SetLimit(Parallel - 1)
	var err error
	for len(blocks) > 0 {
		n := 1
		for n < min(len(blocks), maxGather/d.blockSize) && blocks[n].Number == blocks[n-1].Number+1 {
			n++
		}
		run := blocks[:n]
		if blocks = blocks[n:]; len(blocks) == 0 {
			err = d.gather(run)
		} else {
			calls.Go(func() error { return d.gather(run) })
		}
	}
	return cmp.Or(calls.Wait(), err)
}

// gather writes neighbouring blocks in one call.
func (d *Disk) gather(run []Block) error {
	// Only the type itself will do: one that embeds it may change what WriteAt does.
	drive, isDrive := d.device.(*nvme.Device)
	if isDrive && d.guard.covered(run[0].Number, len(run)) == nil {
		return d.writeUnlessStopped(func(term uint64) error { return d.writeScattered(drive, run, term) })
	}
	buffer := gatherBuffers.Get().(*[maxGather]byte)
	defer gatherBuffers.Put(buffer)
	p := buffer[:0]
	for _, b := range run {
		p = append(p, b.Data...)
	}
	return d.Write(p, run[0].Number)
}

// writeScattered lets the drive copy each block from where it is. None of them may be watched.
func (d *Disk) writeScattered(drive *nvme.Device, run []Block, term uint64) error {
	if err := d.checkBeforeWrite(term); err != nil {
		return err
	}
	buffers := make([][]byte, len(run))
	for i, b := range run {
		buffers[i] = b.Data
	}
	return d.transfer(run, func(off int64) error { return drive.WriteBuffersAt(buffers, off) })
}
