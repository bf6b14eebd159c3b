package pci

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nvme/internal/spec"
)

// modelAddress is where the model sees its memory: above 32 bits, so that both halves of an address count.
const modelAddress = 0x12_0020_0000

// A Model is a controller in memory. It works inside the write to a doorbell,
// and fails the test if the driver breaks a rule of the specification. Its
// numbers are written out, so that it shares no mistake with package spec.
type Model struct {
	t  testing.TB
	mu sync.Mutex

	// What it is.
	maxEntries, queues, vectors int
	stride, mdts                uint8
	version, capHigh            uint32
	registerBytes               int
	disks                       map[uint32]*disk

	// How it misbehaves.
	onIO, onAdmin                 func(spec.Command) fate
	ignoresAbort, losesInterrupts bool
	// stuck ignores CC until a reset of the function, which unresettable refuses.
	stuck, unresettable bool
	fatal, gone         bool
	// slowReset holds up a reset of the function.
	slowReset sync.WaitGroup

	// What happened.
	io                                []spec.Command
	aborts, starts, resets, shutdowns int
	closed                            bool

	memory                    []byte
	eventfds                  []int
	master, ready, isShutDown bool
	registers                 map[uint32]uint32
	submissions               map[uint16]*modelQueue
	completions               map[uint16]*modelQueue
	held                      []heldCommand
}

type disk struct {
	bytes    []byte
	shift    uint8
	metadata uint8
}

// A fate is what becomes of a command. The zero value carries it out.
type fate struct {
	hold   bool
	status spec.StatusField
}

type heldCommand struct {
	queue uint16
	spec.Command
}

type modelQueue struct {
	bytes               []byte
	entries, head, tail int
	phase               uint32
	vector              int // -1 for none
}

// NewModel returns a controller whose namespace 1 has size bytes.
func NewModel(t testing.TB, size int, shift uint8) *Model {
	return &Model{
		t: t, maxEntries: 2048, queues: 8, vectors: 8, mdts: 7, version: 0x10400, capHigh: 1 << 5, registerBytes: 16 << 10,
		disks: map[uint32]*disk{1: {bytes: make([]byte, size), shift: shift}}, registers: map[uint32]uint32{},
	}
}

// with runs f, which may look at the model or change it.
func (m *Model) with(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *Model) RegisterBytes() int { return m.registerBytes }

func (m *Model) Allocate(size int) (memory []byte, address uint64, err error) {
	// Mapped memory faults if it is used after Close.
	m.memory, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	return m.memory, modelAddress, err
}

func (m *Model) Interrupts(eventfds []int) (int, error) {
	m.eventfds = eventfds[:min(len(eventfds), m.vectors)]
	return len(m.eventfds), nil
}

func (m *Model) SetBusMaster(on bool) error {
	m.with(func() { m.master = on })
	return nil
}

func (m *Model) Reset() error {
	m.slowReset.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unresettable {
		return errors.ErrUnsupported
	}
	m.resets++
	m.stuck = false
	clear(m.registers)
	m.stop()
	return nil
}

func (m *Model) Close() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.memory != nil {
		err = unix.Munmap(m.memory)
	}
	m.memory, m.eventfds, m.closed = nil, nil, true
	return err
}

func (m *Model) Read32(offset uint32) uint32 {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.gone:
		return 0xffffffff
	case offset == 0x00:
		return uint32(m.maxEntries-1) | 1<<16 | 1<<24
	case offset == 0x04:
		return m.capHigh | uint32(m.stride)
	case offset == 0x08:
		return m.version
	case offset == 0x1c:
		return bit(m.ready, 0) | bit(m.fatal, 1) | bit(m.isShutDown, 3)
	}
	assert.Less(m.t, offset, uint32(0x1000), "a doorbell was read")
	return m.registers[offset]
}

func bit(set bool, n int) uint32 {
	if set {
		return 1 << n
	}
	return 0
}

func (m *Model) Write32(offset, value uint32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	assert.Less(m.t, int(offset), m.registerBytes)
	switch {
	case m.gone:
	case offset >= 0x1000:
		m.doorbell(int(offset-0x1000), int(value))
	case offset == 0x14:
		m.setConfiguration(value)
	default:
		assert.False(m.t, m.ready, "register %#x was written while the controller ran", offset)
		m.registers[offset] = value
	}
}

func (m *Model) setConfiguration(cc uint32) {
	m.registers[0x14] = cc
	switch {
	case m.stuck:
	case cc&1 == 0:
		m.stop()
	case cc>>14&3 != 0:
		m.shutdowns++
		m.isShutDown = true
	case !m.ready:
		assert.EqualValues(m.t, 0x460001, cc)
		assert.True(m.t, m.master, "enabled without bus mastering")
		address := func(offset uint32) uint64 { return uint64(m.registers[offset]) | uint64(m.registers[offset+4])<<32 }
		sizes := m.registers[0x24]
		m.submissions = map[uint16]*modelQueue{0: m.newQueue(address(0x28), int(sizes&0xfff)+1, 64)}
		m.completions = map[uint16]*modelQueue{0: m.newQueue(address(0x30), int(sizes>>16)+1, 16)}
		m.starts++
		m.ready = true
	}
}

func (m *Model) stop() {
	m.ready, m.fatal, m.isShutDown = false, false, false
	m.submissions, m.completions, m.held = nil, nil, nil
}

func (m *Model) newQueue(address uint64, entries, entrySize int) *modelQueue {
	assert.Zero(m.t, address%4096, "a queue is not on a page")
	return &modelQueue{bytes: m.at(address, entries*entrySize), entries: entries, phase: 1, vector: -1}
}

// at is the IOMMU.
func (m *Model) at(address uint64, size int) []byte {
	if address < modelAddress || address-modelAddress+uint64(size) > uint64(len(m.memory)) {
		m.t.Errorf("DMA of %d bytes at %#x, which is not mapped", size, address)
		return make([]byte, size)
	}
	return m.memory[address-modelAddress:][:size]
}
