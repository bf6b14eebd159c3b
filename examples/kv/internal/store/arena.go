package store

import "math/bits"

// Cells grow by 16 bytes up to 512, and then by eighths of a power of two.
const (
	fineStep    = 16
	fineBits    = 9
	fineClasses = 1 << fineBits / fineStep
	classCount  = fineClasses + 8*(27-fineBits) + 1 // up to 128 MiB
	segmentBits = 20                                // a mapping is about this large, or one cell
)

func classOf(size int) int {
	if size <= 1<<fineBits {
		return (size + fineStep - 1) / fineStep
	}
	power := bits.Len(uint(size-1)) - 1
	return fineClasses + 8*(power-fineBits) + (size-1)>>(power-3)&7 + 1
}

func cellSize(class int) int {
	if class <= fineClasses {
		return class * fineStep
	}
	coarse := class - fineClasses - 1
	return (9 + coarse%8) << (fineBits - 3 + coarse/8)
}

// A ref names a cell: its class, and its number in that class. It is never 0.
type ref uint64

const (
	numberBits = 26
	refBits    = numberBits + 8
)

func makeRef(class, number int) ref { return ref(class<<numberBits | number) }
func (r ref) class() int            { return int(r >> numberBits) }
func (r ref) number() int           { return int(r & (1<<numberBits - 1)) }

// A sizeClass holds the cells of one size with no gaps, because the last cell is moved into any
// hole. Free memory is therefore always at the end, where it can be returned to the kernel, and
// nothing fragments.
type sizeClass struct {
	segments [][]byte
	size     int
	count    int
	shift    uint8 // a segment has 1<<shift cells
	shrunk   bool  // since the last trim
}

func (k *sizeClass) cell(number int) item {
	at := number & (1<<k.shift - 1) * k.size
	return item(k.segments[number>>k.shift][at : at+k.size])
}

func (k *sizeClass) segmentsInUse() int { return (k.count + 1<<k.shift - 1) >> k.shift }

func (k *sizeClass) keepSegments(n int) {
	if len(k.segments) > n {
		unmap(k.segments[n:])
		k.segments = k.segments[:n]
	}
}

type arena [classCount]sizeClass

func (a *arena) item(r ref) item { return a[r.class()].cell(r.number()) }

func (a *arena) allocate(class int) (ref, error) {
	k := &a[class]
	if k.size == 0 {
		k.size = cellSize(class)
		k.shift = uint8(max(0, segmentBits-bits.Len(uint(k.size-1))))
	}
	if k.count == 1<<numberBits {
		return 0, ErrNoMemory
	}
	if k.count>>k.shift == len(k.segments) {
		segment, err := mapMemory(k.size << k.shift)
		if err != nil {
			return 0, err
		}
		k.segments = append(k.segments, segment)
	}
	k.count++
	return makeRef(class, k.count-1), nil
}

// free releases cell r, and moves the last item of the class into it. It returns that item's
// former ref, or r if nothing moved.
func (a *arena) free(r ref) (moved ref) {
	k := &a[r.class()]
	k.count--
	k.shrunk = true
	switch hole := r.number(); {
	case hole == k.count:
	case k.shift == 0:
		k.segments[hole], k.segments[k.count] = k.segments[k.count], k.segments[hole]
	default:
		last := k.cell(k.count)
		copy(k.cell(hole), last[:last.size()])
	}
	spare := 1 // otherwise a key that is set and deleted repeatedly would cost two system calls each time
	if k.size > 1<<segmentBits {
		spare = 0
	}
	k.keepSegments(k.segmentsInUse() + spare)
	return makeRef(r.class(), k.count)
}

// trim gives back every page that holds no item.
func (k *sizeClass) trim() {
	k.shrunk = false
	k.keepSegments(k.segmentsInUse())
	if cells := k.count & (1<<k.shift - 1); cells > 0 {
		releasePages(k.segments[len(k.segments)-1][roundToPage(cells*k.size):])
	}
}

// empty frees every cell, and leaves it to the caller to unmap the segments.
func (a *arena) empty() (segments [][]byte) {
	for class := range a {
		segments = append(segments, a[class].segments...)
		a[class] = sizeClass{}
	}
	return segments
}
