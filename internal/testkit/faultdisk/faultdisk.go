package faultdisk

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
)

// SectorSize is the unit that a power cut writes whole or not at all.
const SectorSize = 512

// pageSize is the unit that clones share until one of them writes.
const pageSize = 4096

// ErrPowerCut is the error of every call after the power has gone.
var ErrPowerCut = errors.New("faultdisk: the power is cut")

// An Op is a kind of call.
type Op int

// The calls that reach the drive.
const (
	Read Op = iota
	Write
	Flush
)

// Counts are the calls so far.
type Counts struct{ Reads, Writes, Flushes int }

// A page never changes. Nil is zeroes.
type page *[pageSize]byte

var zeroPage [pageSize]byte

// A Disk starts with its power on.
type Disk struct {
	size int64

	mu        sync.Mutex
	blockSize int
	pages     []page
	// unflushed holds the earlier versions of a page since the last flush, the durable one first.
	unflushed map[int][]page
	counts    Counts
	hook      func(op Op, off int64, size int) error
	// untilCut counts down the writes and flushes that will work, if it is not negative.
	untilCut int
	cut      bool
}

// New makes a disk of zeroes, with blocks of SectorSize.
func New(size int64) *Disk {
	return &Disk{
		size: size, blockSize: SectorSize, untilCut: -1,
		pages: make([]page, (size+pageSize-1)/pageSize), unflushed: map[int][]page{},
	}
}

// FromImage makes a disk that durably holds a copy of image.
func FromImage(image []byte) *Disk {
	d := New(int64(len(image)))
	for i := range d.pages {
		var p [pageSize]byte
		if copy(p[:], image[i*pageSize:]); p != zeroPage {
			d.pages[i] = new(p)
		}
	}
	return d
}

func bytesOf(p page) []byte {
	if p == nil {
		return zeroPage[:]
	}
	return p[:]
}

// Size is in bytes.
func (d *Disk) Size() int64 { return d.size }

// BlockSize is what the offset and length of every call must be multiples of.
func (d *Disk) BlockSize() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.blockSize
}

// Exclusive reports that only the Disk's one user writes to it.
func (d *Disk) Exclusive() bool { return true }

// SetBlockSize changes BlockSize.
func (d *Disk) SetBlockSize(size int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.blockSize = size
}

// Counts includes the calls that failed.
func (d *Disk) Counts() Counts {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.counts
}

// SetHook has hook called before every call takes effect, with no lock held.
// It may block. If it returns an error, the call fails with that and does nothing.
func (d *Disk) SetHook(hook func(op Op, off int64, size int) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hook = hook
}

// CutAfter lets so many more writes and flushes work. Then the power goes.
func (d *Disk) CutAfter(calls int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.untilCut = calls
}

// do runs a call that passes the hook and the checks, under the lock.
func (d *Disk) do(op Op, off int64, size int, effect func()) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	*[...]*int{Read: &d.counts.Reads, Write: &d.counts.Writes, Flush: &d.counts.Flushes}[op]++
	if hook := d.hook; hook != nil {
		d.mu.Unlock()
		err := hook(op, off, size)
		d.mu.Lock()
		if err != nil {
			return err
		}
	}
	if op != Read && d.untilCut >= 0 {
		d.cut = d.cut || d.untilCut == 0
		d.untilCut--
	}
	switch {
	case d.cut:
		return ErrPowerCut
	case off < 0 || off > d.size-int64(size):
		return fmt.Errorf("faultdisk: %d bytes at %d are outside the disk: %w", size, off, io.ErrUnexpectedEOF)
	case off%int64(d.blockSize) != 0 || size%d.blockSize != 0:
		return fmt.Errorf("faultdisk: %d bytes at %d are not whole blocks of %d", size, off, d.blockSize)
	}
	effect()
	return nil
}

// ReadAt sees every write, flushed or not.
func (d *Disk) ReadAt(p []byte, off int64) (n int, err error) {
	err = d.do(Read, off, len(p), func() {
		for n < len(p) {
			at := off + int64(n)
			n += copy(p[n:], bytesOf(d.pages[at/pageSize])[at%pageSize:])
		}
	})
	return n, err
}

// WriteAt is durable only after Sync.
func (d *Disk) WriteAt(p []byte, off int64) (n int, err error) {
	err = d.do(Write, off, len(p), func() {
		for n < len(p) {
			at := off + int64(n)
			i := int(at / pageSize)
			next := new([pageSize]byte(bytesOf(d.pages[i])))
			n += copy(next[at%pageSize:], p[n:])
			d.unflushed[i], d.pages[i] = append(d.unflushed[i], d.pages[i]), next
		}
	})
	return n, err
}

// Sync makes every write so far durable.
func (d *Disk) Sync() error { return d.do(Flush, 0, 0, func() { clear(d.unflushed) }) }

func (d *Disk) clone() *Disk {
	c := New(d.size)
	c.blockSize = d.blockSize
	copy(c.pages, d.pages)
	return c
}

// Clone cheaply makes a disk that durably holds what reads of this one see.
func (d *Disk) Clone() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.clone()
}

// Crash returns the disk as it would be found if the power went now. Each
// sector that was written since the last flush has any one of its versions since
// then, as the seed decides. The disk itself is not changed.
func (d *Disk) Crash(seed uint64) *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	random, after := rand.New(rand.NewPCG(seed, 0)), d.clone()
	// Losing only a few sectors finds faults that losing most would hide, and the other way round.
	lossRate := [...]float64{0.02, 0.2, 0.5, 0.9, 1}[random.IntN(5)]
	for _, i := range slices.Sorted(maps.Keys(d.unflushed)) {
		found, older := new([pageSize]byte(bytesOf(d.pages[i]))), d.unflushed[i]
		for at := 0; at < pageSize; at += SectorSize {
			if random.Float64() < lossRate {
				copy(found[at:][:SectorSize], bytesOf(older[random.IntN(len(older))])[at:])
			}
		}
		after.pages[i] = found
	}
	return after
}

// Image is a copy of what reads see.
func (d *Disk) Image() []byte {
	image := make([]byte, d.size)
	for i, p := range d.Clone().pages {
		if p != nil {
			copy(image[i*pageSize:], p[:])
		}
	}
	return image
}

// Save writes what reads see to a file that is all zeroes, and leaves its holes.
func (d *Disk) Save(file io.WriterAt) error {
	for i, p := range d.Clone().pages {
		if off := int64(i) * pageSize; p != nil {
			if _, err := file.WriteAt(p[:min(pageSize, d.size-off)], off); err != nil {
				return err
			}
		}
	}
	return nil
}
