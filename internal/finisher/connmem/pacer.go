package connmem

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// minGrowth is how much the blobs may always grow between collections.
	minGrowth = 16 << 20
	// cleanupPatience bounds the wait for cleanups, which the program's own may hold up.
	cleanupPatience = 100 * time.Millisecond
)

// A collectionPacer runs the garbage collector for memory that the collector does not
// count. It does what GOGC=100 would if the blobs were on the heap: it collects when
// they have grown by as much as the last collection left of both.
type collectionPacer struct {
	mu         sync.Mutex
	cycle      uint64
	young, old int           // bytes made since the last collection began, and before
	allowance  int           // what the last collection left of the blobs and the heap
	collecting chan struct{} // nil between collections
}

// add counts a new blob, and returns what remove needs. It blocks
// only if the blobs have grown by the allowance again while a collection is still running.
func (p *collectionPacer) add(size int) (cycle uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.young > max(minGrowth, p.allowance) {
		if done := p.collecting; done != nil {
			p.mu.Unlock()
			<-done
			p.mu.Lock()
			continue
		}
		p.cycle, p.old, p.young, p.collecting = p.cycle+1, p.old+p.young, 0, make(chan struct{})
		go p.collect()
	}
	p.young += size
	return p.cycle
}

func (p *collectionPacer) remove(size int, cycle uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cycle == p.cycle {
		p.young -= size
	} else {
		p.old -= size
	}
}

func (p *collectionPacer) collect() {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/cleanups/queued:cleanups"}, {Name: "/gc/cleanups/executed:cleanups"}}
	runtime.GC()
	metrics.Read(samples)
	live, queued := samples[0].Value.Uint64(), samples[1].Value.Uint64()
	// Until the cleanups have run, dead blobs would pass for live ones and raise the allowance.
	for deadline := time.Now().Add(cleanupPatience); samples[2].Value.Uint64() < queued && time.Now().Before(deadline); metrics.Read(samples[2:]) {
		time.Sleep(time.Millisecond)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.collecting)
	p.allowance, p.collecting = p.old+int(live), nil
}
