package pci

import (
	"sync/atomic"

	"github.com/duet/duet/nvme/internal/spec"
	"github.com/duet/duet/nvme/internal/vfio"
)

// A completion is an entry as it lies in a ring.
type completion struct {
	result uint64
	_      uint32
	// last holds the command's ID and the status field. The controller writes it last.
	last atomic.Uint32
}

const phaseTag = 1 << 16

// A ring is a submission queue and its completion queue. Its user keeps fewer
// commands open than it has entries, so neither can overflow.
type ring struct {
	hw                         hardware
	id                         uint16
	commands                   []spec.Command
	completions                []completion
	commandAddress             uint64
	completionAddress          uint64
	tailDoorbell, headDoorbell uint32
	tail, head                 int
	// phase is the tag of a new completion. It flips at each lap.
	phase uint32
}

func ringSize(entries int) int {
	return wholePages(entries*spec.CommandSize) + wholePages(entries*spec.CompletionSize)
}

func newRing(hw hardware, caps spec.Capabilities, id uint16, entries int, memory *region) ring {
	commands, completions := memory.cut(entries*spec.CommandSize), memory.cut(entries*spec.CompletionSize)
	stride := uint32(caps.DoorbellStride())
	tailDoorbell := uint32(spec.RegDoorbells) + 2*uint32(id)*stride
	return ring{
		hw: hw, id: id, tailDoorbell: tailDoorbell, headDoorbell: tailDoorbell + stride,
		commands: view[spec.Command](commands), commandAddress: commands.address,
		completions: view[completion](completions), completionAddress: completions.address,
	}
}

// rewind empties a ring that the controller does not have.
func (r *ring) rewind() {
	clear(r.completions)
	r.tail, r.head, r.phase = 0, 0, phaseTag
}

// push adds a command, which the controller learns of at ringDoorbell.
func (r *ring) push(c *spec.Command) {
	r.commands[r.tail] = *c
	r.tail++
	if r.tail == len(r.commands) {
		r.tail = 0
	}
}

func (r *ring) ringDoorbell() { r.hw.Write32(r.tailDoorbell, uint32(r.tail)) }

// peek returns the oldest completion, if there is one. Its result and its command's data may then be read.
func (r *ring) peek() (id uint16, status spec.StatusField, ok bool) {
	last := r.completions[r.head].last.Load()
	if last&phaseTag != r.phase {
		return 0, 0, false
	}
	vfio.ReadBarrier()
	return uint16(last), spec.StatusField(last >> 16), true
}

// pop passes a completion, whose entry the controller gets back at release.
func (r *ring) pop() {
	r.head++
	if r.head == len(r.completions) {
		r.head, r.phase = 0, r.phase^phaseTag
	}
}

func (r *ring) release() { r.hw.Write32(r.headDoorbell, uint32(r.head)) }
