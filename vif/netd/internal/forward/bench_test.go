package forward

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

type workload struct {
	name              string
	offloads, inbound bool
	frame             []byte
}

func workloads() []workload {
	us, them := at(shared, suspectPort), at(peer, 9)
	small, large := outward(tcp(us, them, wire.ACK, pattern(100))), outward(tcp(us, them, wire.ACK, pattern(8<<10)))
	return []workload{
		{"out/small", true, false, small}, {"out/8KiB", true, false, large}, {"out/8KiB-software", false, false, large},
		{"out/IPv6", false, false, outward(tcp(at(shared6, suspectPort), at(peer6, 9), wire.ACK, pattern(100)))},
		{"in/IPv6", true, true, inward(tcp(at(peer6, 9), at(shared6, suspectPort), wire.ACK, pattern(100)))},
		{"in/small", true, true, inward(tcp(them, us, wire.ACK, pattern(100)))},
		{"local/small", true, false, local4(tcp(us, us, wire.ACK, pattern(100)))},
	}
}

// turner returns a function that forwards a batch in one turn, the program's side of the ring included.
func (w workload) turner(t testing.TB, batch int) (*rig, func()) {
	r := newRig(t, w.offloads)
	e := r.attach(1, shared, suspectPort)
	r.link.onFrame = func(stagedFrame) {}
	return r, func() {
		for range batch {
			if w.inbound {
				r.link.arrived = append(r.link.arrived, nic.Frame{Data: w.frame})
			} else {
				e.post(w.frame, 1448)
			}
		}
		r.turn()
		e.each(func(nic.Frame) {})
	}
}

func TestNoAllocationPerFrame(t *testing.T) {
	for _, w := range workloads() {
		r, turn := w.turner(t, 4)
		assert.Zero(t, testing.AllocsPerRun(200, turn), w.name)
		assert.GreaterOrEqual(t, r.counts[sent]+r.counts[received]+r.counts[local], uint64(800), w.name)
	}
}

// BenchmarkForward times a turn with one frame, the worst case. Run it with
// and without -tags nofetchcache for the cost of the cache.
func BenchmarkForward(b *testing.B) {
	for _, w := range workloads() {
		b.Run(w.name, func(b *testing.B) {
			_, turn := w.turner(b, 1)
			b.ReportAllocs()
			for b.Loop() {
				turn()
			}
		})
	}
}
