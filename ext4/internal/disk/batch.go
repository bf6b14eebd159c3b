package disk

import (
	"cmp"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	// Parallel is the most calls that one batch has open on the device.
	Parallel = 16
	// maxGather is the most bytes of neighbouring blocks that go in one call.
	maxGather = 512 << 10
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

func (d *Disk) gather(run []Block) error {
	buffer := gatherBuffers.Get().(*[maxGather]byte)
	defer gatherBuffers.Put(buffer)
	p := buffer[:0]
	for _, b := range run {
		p = append(p, b.Data...)
	}
	return d.Write(p, run[0].Number)
}
