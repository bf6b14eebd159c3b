package xdp

import (
	"crypto/rand"
	"encoding/binary"
	"net/netip"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/wire"
)

// A flowKey names a flow as an arriving packet does. It holds the remote and the local
// address in 16 bytes each, the remote and the local port, and the protocol in the machine's byte order.
type flowKey [flowKeyLen]byte

const (
	keyRemote, keyLocal, keyRemotePort, keyLocalPort, keyProtocol = 0, 16, 32, 34, 36
	flowKeyLen                                                    = 40
)

func (k *flowKey) remote() netip.Addr { return netip.AddrFrom16([16]byte(k[keyRemote:])).Unmap() }
func (k *flowKey) local() netip.Addr  { return netip.AddrFrom16([16]byte(k[keyLocal:])).Unmap() }
func (k *flowKey) localPort() uint16  { return binary.BigEndian.Uint16(k[keyLocalPort:]) }

func (k *flowKey) set(protocol wire.Protocol, local, remote netip.Addr, localPort, remotePort uint16) {
	*(*[16]byte)(k[keyRemote:]), *(*[16]byte)(k[keyLocal:]) = remote.As16(), local.As16()
	binary.BigEndian.PutUint16(k[keyRemotePort:], remotePort)
	binary.BigEndian.PutUint16(k[keyLocalPort:], localPort)
	binary.NativeEndian.PutUint32(k[keyProtocol:], uint32(protocol))
}

// A flowHash stands for a flow in the flow table. It is the sum of the key's 32-bit words, each times a
// secret 64-bit multiplier, so that a sender cannot choose a flow that passes for another.
type flowHash uint64

type multipliers [flowKeyLen / 4]uint64

func (m *multipliers) hash(k *flowKey) flowHash {
	var sum uint64
	for i, multiplier := range m {
		sum += multiplier * uint64(binary.NativeEndian.Uint32(k[4*i:]))
	}
	return flowHash(sum)
}

// hashFlow leaves in a register the hash of the key on the program's stack.
func (a *assembler) hashFlow(to asm.Register, m *multipliers) {
	a.emit(asm.Mov.Imm(to, 0))
	for i, multiplier := range m {
		a.emit(
			asm.LoadMem(asm.R1, asm.RFP, flowKeyAt+4*int16(i), asm.Word), asm.LoadImm(asm.R2, int64(multiplier), asm.DWord),
			asm.Mul.Reg(asm.R1, asm.R2), asm.Add.Reg(to, asm.R1),
		)
	}
}

const (
	verdictBits = 18
	// The flows that pass through the kernel for life are kept in sets of routedWays, chosen by hash.
	routedSetBits, routedWays = 13, 16
	maxRouted                 = routedWays << routedSetBits
)

// What a TCP flow's verdict adds to its hash. A UDP flow's verdict adds the number of the period in which it was admitted.
const (
	doubted  = 0 // it was admitted, but another flow may have its ports now, so the stack's connections decide
	admitted = 1 // its segments go straight to the stack
	kernels  = 2 // its segments go to the kernel
)

// periodShift turns nanoseconds of CLOCK_MONOTONIC into periods of 1.07 s. A UDP flow passes the firewall
// again in each period, which keeps its conntrack entry alive and lets new rules apply.
const periodShift = 30

// flowMemory is the layout of a BPF array of 64-bit words, which the kernel's programs and the link's runner share.
// Each change is one store, so a runner may die at any moment.
type flowMemory struct {
	// verdicts is a cache, indexed by the top of the hash. A flow that loses its slot is neither
	// admitted nor broken: UDP passes the firewall again, and for TCP the stack's connections decide.
	verdicts [1 << verdictBits]atomic.Uint64
	// routed has the hashes of the TCP flows that the stack sends through the kernel: dials that
	// have had no answer yet, and flows that the kernel translates or reroutes. Zero marks a free slot.
	routed      [maxRouted]atomic.Uint64
	routedState [maxRouted]atomic.Uint64 // each a routedState
	multipliers multipliers
}

const (
	flowMemorySize = int(unsafe.Sizeof(flowMemory{}))
	firstRouted    = int32(unsafe.Offsetof(flowMemory{}.routed) / 8)
)

// newFlowMemory makes the array, with fresh multipliers.
func newFlowMemory() (*ebpf.Map, error) {
	m, err := ebpf.NewMap(&ebpf.MapSpec{Name: "duet_verdicts", Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: uint32(flowMemorySize / 8), Flags: unix.BPF_F_MMAPABLE})
	if err != nil {
		return nil, err
	}
	memory, err := mapFlowMemory(m.FD())
	if err != nil {
		_ = m.Close()
		return nil, err
	}
	defer memory.unmap()
	_, _ = rand.Read(unsafe.Slice((*byte)(unsafe.Pointer(&memory.multipliers)), unsafe.Sizeof(memory.multipliers))) // never fails
	return m, nil
}

func mapFlowMemory(fd int) (*flowMemory, error) {
	mapping, err := mapShared(fd, 0, flowMemorySize, 0)
	if err != nil {
		return nil, err
	}
	return (*flowMemory)(unsafe.Pointer(&mapping[0])), nil
}

func (m *flowMemory) unmap() {
	_ = unix.Munmap(unsafe.Slice((*byte)(unsafe.Pointer(m)), flowMemorySize))
}

func (m *flowMemory) slot(h flowHash) *atomic.Uint64 { return &m.verdicts[h>>(64-verdictBits)] }
func (m *flowMemory) has(h flowHash, verdict uint64) bool {
	return m.slot(h).Load() == uint64(h)+verdict
}
func (m *flowMemory) put(h flowHash, verdict uint64) { m.slot(h).Store(uint64(h) + verdict) }

// A routedState holds a routed flow's local port in its low 16 bits, then the ends that have sent
// a FIN and the bit rerouted, and in its top half the period from which its slot may be given to another flow.
type routedState uint64

const (
	sentFIN routedState = 1 << (16 + iota)
	receivedFIN
	// rerouted marks a dial whose SYN is not known to have left by the link, to the next hop that the stack
	// chose. The kernel routes it another way, so it stays a routed flow wherever its answer arrives.
	rerouted
)

// How many periods a routed flow keeps its slot after a segment, if slots are short.
const (
	openingLife = 3                // a repeated SYN gets a new slot
	openLife    = 5 * 24 * 60 * 60 // as in conntrack
)

// A flowTable is a runner's view of the shared memory. Any queue may call it.
type flowTable struct {
	*flowMemory
	secret multipliers // a private copy
	// routedOn counts the routed flows by local port, which spares most segments the search.
	routedOn [1 << 16]atomic.Int32
	changing sync.Mutex
}

func openFlowTable(fd int) (*flowTable, error) {
	memory, err := mapFlowMemory(fd)
	if err != nil {
		return nil, err
	}
	t := &flowTable{flowMemory: memory, secret: memory.multipliers}
	for i := range t.routed {
		if t.routed[i].Load() != 0 {
			t.routedOn[uint16(t.routedState[i].Load())].Add(1)
		}
	}
	return t, nil
}

func setOf(h flowHash) (first int) { return int(h>>(64-routedSetBits)) * routedWays }

// find returns the slot of a routed flow, or -1.
func (m *flowMemory) find(h flowHash) int {
	for i, first := 0, setOf(h); i < routedWays; i++ {
		if m.routed[first+i].Load() == uint64(h) {
			return first + i
		}
	}
	return -1
}

func (t *flowTable) isRouted(h flowHash, port uint16) bool {
	return t.routedOn[port].Load() != 0 && t.find(h) >= 0
}

// route makes a flow a routed one. It reports false if all the slots that the flow could have are in use.
func (t *flowTable) route(h flowHash, port uint16, now uint64) bool {
	t.changing.Lock()
	defer t.changing.Unlock()
	slot := t.find(h)
	if slot < 0 {
		slot = setOf(h)
		for i, first := 1, slot; i < routedWays; i++ {
			if t.routedState[first+i].Load() < t.routedState[slot].Load() {
				slot = first + i
			}
		}
		if t.routedState[slot].Load()>>32 > now {
			return false
		}
	}
	if t.routed[slot].Load() != uint64(h) {
		t.free(slot)
		t.routedOn[port].Add(1)
	}
	t.routedState[slot].Store((now+openingLife)<<32 | uint64(port))
	t.routed[slot].Store(uint64(h))
	return true
}

func (m *flowMemory) isRerouted(h flowHash) bool {
	slot := m.find(h)
	return slot >= 0 && routedState(m.routedState[slot].Load())&rerouted != 0
}

func (t *flowTable) setRerouted(h flowHash, on bool) {
	t.changing.Lock()
	defer t.changing.Unlock()
	switch slot := t.find(h); {
	case slot < 0:
	case on:
		t.routedState[slot].Or(uint64(rerouted))
	default:
		t.routedState[slot].And(^uint64(rerouted))
	}
}

// track follows a routed flow's life. The FIN is the one that the segment would be, by its direction.
func (t *flowTable) track(h flowHash, flags wire.Flags, fin routedState, now uint64) {
	t.changing.Lock()
	defer t.changing.Unlock()
	slot := t.find(h)
	if slot < 0 {
		return
	}
	state := routedState(uint32(t.routedState[slot].Load()))
	switch {
	case flags.Has(wire.RST) && fin == sentFIN && flags.Has(wire.ACK):
		state |= sentFIN | receivedFIN
	case flags.Has(wire.FIN):
		state |= fin
	}
	switch {
	case flags.Has(wire.RST): // it may be a stray one, so the flow's next segment renews the slot
	case flags.Has(wire.SYN):
		now += openingLife
	case state&(sentFIN|receivedFIN) != sentFIN|receivedFIN:
		now += openLife
	}
	t.routedState[slot].Store(now<<32 | uint64(state))
}

// admit lets a TCP flow bypass the kernel in both directions.
func (t *flowTable) admit(h flowHash, port uint16) {
	if t.routedOn[port].Load() != 0 {
		t.changing.Lock()
		defer t.changing.Unlock()
		if slot := t.find(h); slot >= 0 {
			t.free(slot)
		}
	}
	t.put(h, admitted)
}

func (t *flowTable) free(slot int) {
	if t.routed[slot].Swap(0) != 0 {
		t.routedOn[uint16(t.routedState[slot].Load())].Add(-1)
	}
	t.routedState[slot].Store(0)
}
