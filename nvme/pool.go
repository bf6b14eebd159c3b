package nvme

import (
	"math/bits"
	"unsafe"
)

// pageSize is the unit of DMA buffers: NVMe's page, whatever the machine's.
const pageSize = 4096

// A pool hands out runs of pages, lowest first. Its owner locks it.
type pool struct {
	memory []byte
	used   []uint64 // a bit for each page
	runs   []uint32 // the pages in the run that starts at each page, or 0
}

func newPool(memory []byte) *pool {
	pages := len(memory) / pageSize
	return &pool{memory: memory, used: make([]uint64, (pages+63)/64), runs: make([]uint32, pages)}
}

// take returns size bytes, at least one, or nil if no free run is that long.
func (p *pool) take(size int) []byte {
	if size > len(p.memory) {
		return nil
	}
	want := roundUp(size, pageSize) / pageSize
	start := 0
	for page := 0; page < len(p.runs); {
		word, bit := p.used[page/64]>>(page%64), page%64
		if word&1 != 0 {
			page += bits.TrailingZeros64(^word)
			start = page
			continue
		}
		page = min(page+min(bits.TrailingZeros64(word), 64-bit), len(p.runs))
		if page-start >= want {
			p.runs[start] = uint32(want)
			p.flip(start, want)
			at := start * pageSize
			return p.memory[at : at+size : at+size]
		}
	}
	return nil
}

// give takes back the run that b starts, and ignores any other b.
func (p *pool) give(b []byte) {
	at := offsetIn(p.memory, b)
	if cap(b) == 0 || at%pageSize != 0 || at/pageSize >= uintptr(len(p.runs)) {
		return
	}
	start := int(at / pageSize)
	p.flip(start, int(p.runs[start]))
	p.runs[start] = 0
}

func (p *pool) flip(start, n int) {
	for page := start; page < start+n; page++ {
		p.used[page/64] ^= 1 << (page % 64)
	}
}

// offsetIn is where b starts in memory. For a b outside it, it is at least len(memory).
func offsetIn(memory, b []byte) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(b))) - uintptr(unsafe.Pointer(unsafe.SliceData(memory)))
}
