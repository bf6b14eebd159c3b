package slab

import (
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/duet/duet/internal/system/prefetch"
)

const (
	maxSlots = 1 << 28
	// slotOverhead is a header, its links, up to four buckets and a ghost.
	slotOverhead = int64(unsafe.Sizeof(header{})+unsafe.Sizeof(links{})) + 4*4 + 2
	// maxChain ends a reader's walk along a chain that keeps changing under it.
	maxChain      = 64
	prefetchBytes = 1024
)

// A slot is a place for one value. Slots count from one, and zero means none.
type slot = uint32

// A bucket has the first slot of a chain.
type bucket = atomic.Uint32

// A header is the part of a slot that readers look at.
type header struct {
	owner, index atomic.Uint64
	// sequence is odd while the key or the value changes. It is never reset.
	sequence atomic.Uint32
	// next is the next slot in the same bucket.
	next atomic.Uint32
	// length is negated while the value is hidden.
	length atomic.Int32
	usage  atomic.Uint32
}

func (h *header) key() Key { return Key{h.owner.Load(), h.index.Load()} }

func (h *header) storedLength() int {
	length := h.length.Load()
	return int(max(length, -length))
}

// A shard is a chained hash table with a lock for its writers.
type shard struct {
	// Readers use these. The slices lie in mapped memory.
	buckets   []bucket
	headers   []header
	values    []byte
	valueSize int
	// mask says how many of the buckets are in use.
	mask atomic.Uint32
	_    cpu.CacheLinePad

	mu    sync.Mutex
	hash  hasher
	links []links
	// ghosts has fingerprints of keys that were evicted from probation.
	ghosts []uint16
	queues [queueCount]queue
	limit  uint32
	// touched is the highest slot that has memory.
	touched atomic.Uint32
	_       cpu.CacheLinePad
}

// init returns the mapping, for the caller to unmap.
func (s *shard) init(hash hasher, slots int64, valueSize int) ([]byte, error) {
	n := int(slots)
	const arrays = 5
	memory, err := reserve((n+1)*(valueSize+int(slotOverhead)) + (arrays+1)*hugePage)
	if err != nil {
		return nil, err
	}
	rest := alignToHugePage(memory)
	s.values, s.headers, s.links = carve[byte](&rest, n*valueSize), carve[header](&rest, n+1), carve[links](&rest, n+1)
	s.buckets, s.ghosts = carve[bucket](&rest, 2<<bits.Len(uint(n))), carve[uint16](&rest, n)
	s.hash, s.valueSize, s.limit = hash, valueSize, uint32(n)
	return memory, nil
}

func (s *shard) value(i slot) []byte { return s.values[int(i-1)*s.valueSize:][:s.valueSize] }

func (s *shard) bucket(hash uint64) *bucket { return &s.buckets[uint32(hash)&s.mask.Load()] }

// read is the one method that runs without the lock.
func (s *shard) read(k Key, hash uint64, p []byte, off int) (n int, mark uint8) {
	for i, steps := s.bucket(hash).Load(), 0; i != 0 && steps < maxChain; steps++ {
		// The value is likely to be the right one, so its first bytes can come from memory together with the header.
		// In a longer read, that would only disturb the processor's own prefetching.
		if len(p) <= s.valueSize {
			prefetch.ToRead(uintptr(unsafe.Pointer(&s.value(i)[off])), min(len(p), prefetchBytes))
		}
		h := &s.headers[i]
		sequence := h.sequence.Load()
		if h.key() != k {
			i = h.next.Load()
			continue
		}
		length := int(h.length.Load())
		if sequence&1 != 0 || length <= off {
			return 0, 0
		}
		n = copyOut(p, s.value(i)[off:length])
		orderLoads()
		if h.sequence.Load() != sequence {
			clear(p[:n]) // the bytes may be another owner's
			return 0, 0
		}
		return n, h.countRead(off, off+n)
	}
	return 0, 0
}

// orderLoads keeps the processor from moving earlier loads past a later atomic one. An x86 never does that.
func orderLoads() {
	if runtime.GOARCH != "amd64" && runtime.GOARCH != "386" {
		var fence atomic.Uint32
		fence.Add(1)
	}
}

func (s *shard) find(k Key, hash uint64) slot {
	i := s.bucket(hash).Load()
	for i != 0 && s.headers[i].key() != k {
		i = s.headers[i].next.Load()
	}
	return i
}

func (s *shard) write(i slot, part []byte, off, length int) {
	h := &s.headers[i]
	h.sequence.Add(1)
	copy(s.value(i)[off:], part)
	h.length.Store(int32(length))
	h.sequence.Add(1)
}

func (s *shard) insert(k Key, value []byte, u usage) {
	for s.count() >= s.limit {
		s.evict()
	}
	if 2*s.count() > s.mask.Load() {
		s.doubleBuckets()
	}
	i := s.queues[vacant].oldest
	if i == 0 {
		i = s.touch()
	} else {
		s.dequeue(i)
	}
	s.fill(i, k, value, int32(len(value)), u)
	s.enqueue(i, s.queueForNew(k))
}

// touch returns a slot that has no memory yet. A shard starts on small pages, so that a small one stays
// small. It then changes to huge ones, or random reads would spend much of their time on misses of the TLB.
func (s *shard) touch() slot {
	i := s.touched.Add(1)
	if int(i) == hugePage/s.valueSize && len(s.values) >= shardBytes/2 {
		useHugePages(s.values)
		useHugePages(bytesOf(s.headers))
	}
	return i
}

// fill gives a vacant slot a value, and makes it known to readers.
func (s *shard) fill(i slot, k Key, value []byte, length int32, u usage) {
	h := &s.headers[i]
	h.sequence.Add(1)
	h.owner.Store(k.Owner)
	h.index.Store(k.Index)
	h.length.Store(length)
	h.usage.Store(uint32(u))
	copy(s.value(i), value)
	h.sequence.Add(1)
	s.chain(i)
}

func (s *shard) chain(i slot) {
	first := s.bucket(s.hash.of(s.headers[i].key()))
	s.headers[i].next.Store(first.Load())
	first.Store(i)
}

// withdraw undoes fill. It leaves next alone, so that a reader who has reached the slot can go on.
func (s *shard) withdraw(i slot) {
	h := &s.headers[i]
	link := s.bucket(s.hash.of(h.key()))
	for link.Load() != i {
		link = &s.headers[link.Load()].next
	}
	link.Store(h.next.Load())
	h.sequence.Add(1)
	h.owner.Store(0)
	h.sequence.Add(1)
}

func (s *shard) remove(i slot) {
	s.withdraw(i)
	s.dequeue(i)
	s.enqueue(i, vacant)
}

// doubleBuckets splits each chain in place. Readers may miss meanwhile.
func (s *shard) doubleBuckets() {
	old := s.buckets[:s.mask.Load()+1]
	s.mask.Store(uint32(2*len(old) - 1))
	for b := range old {
		for i := old[b].Swap(0); i != 0; {
			next := s.headers[i].next.Load()
			s.chain(i)
			i = next
		}
	}
}

func (s *shard) setLimit(slots int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = uint32(min(slots, int64(len(s.headers)-1)))
	for s.count() > s.limit {
		s.evict()
	}
	if touched := s.touched.Load(); touched > s.limit || touched/2 >= s.count() {
		s.compact()
	}
}

// compact moves all values to the lowest slots, and gives back the memory of the others.
func (s *shard) compact() {
	count, touched := s.count(), s.touched.Load()
	to := slot(1)
	for from := count + 1; from <= touched; from++ {
		h := &s.headers[from]
		k := h.key()
		if k.Owner == 0 {
			continue
		}
		for s.links[to].queue != vacant {
			to++
		}
		s.withdraw(from)
		s.fill(to, k, s.value(from), h.length.Load(), usage(h.usage.Load()))
		s.replace(from, to)
	}
	s.queues[vacant] = queue{}
	s.touched.Store(count)
	// A huge page may reach beyond the last slot that was touched.
	release(s.values, int(count)*s.valueSize, min(len(s.values), roundUp(int(touched)*s.valueSize, hugePage)))
}
