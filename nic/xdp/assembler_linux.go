package xdp

import (
	"encoding/binary"
	"strconv"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// These registers keep their values across a call of a kernel helper.
const (
	context = asm.R6 // the program's argument, such as struct xdp_md
	cursor  = asm.R7 // the header being read
	end     = asm.R8 // of the frame's first buffer; in a socket filter, the number of bytes from the cursor on
	kept    = asm.R9 // whatever the step at hand must keep
)

// Offsets in struct xdp_md.
const dataField, endField, queueField = 0, 4, 16

// Places on a program's stack.
const (
	addrAt     = -16
	indexAt    = -24 // of an array
	flowKeyAt  = indexAt - flowKeyLen
	sightingAt = flowKeyAt - sightingLen
	noteAt     = sightingAt - 8 // a pointer, in the classifier of the tc hook
)

// mappedPrefix makes an IPv4 address 16 bytes long (RFC 4291 section 2.5.5.2).
var mappedPrefix = []byte{10: 0xff, 11: 0xff}

// A label names a place in the program.
type label = string

// An assembler collects a program.
type assembler struct {
	code   asm.Instructions
	labels int
	notes  *ebpf.Map // if set, the program reads the copy that [classifier.copyHeaders] makes, and not the frame
}

func (a *assembler) emit(code ...asm.Instruction) { a.code = append(a.code, code...) }

func (a *assembler) newLabel() label {
	a.labels++
	return "local" + strconv.Itoa(a.labels)
}

// mark puts a label on a jump of no length, which the kernel removes.
func (a *assembler) mark(l label) {
	a.emit(asm.Instruction{OpCode: asm.OpCode(asm.JumpClass).SetJumpOp(asm.Ja)}.WithSymbol(l))
}

func (a *assembler) jump(to label) { a.emit(asm.Ja.Label(to)) }

// rewind puts the cursor at the start of the frame.
func (a *assembler) rewind() {
	if a.notes != nil {
		a.emit(asm.LoadMem(cursor, asm.RFP, noteAt, asm.DWord), asm.Add.Imm(cursor, noteHeaders), asm.LoadMem(end, context, lengthField, asm.Word))
		return
	}
	a.emit(asm.LoadMem(cursor, context, dataField, asm.Word), asm.LoadMem(end, context, endField, asm.Word))
}

// need jumps unless the frame has size bytes at the cursor.
func (a *assembler) need(size int32, otherwise label) {
	if a.notes != nil {
		a.emit(asm.JSLT.Imm(end, size, otherwise))
		return
	}
	a.emit(asm.Mov.Reg(asm.R1, cursor), asm.Add.Imm(asm.R1, size), asm.JGT.Reg(asm.R1, end, otherwise))
}

func (a *assembler) advance(size int32) {
	a.emit(asm.Add.Imm(cursor, size))
	if a.notes != nil {
		a.emit(asm.Sub.Imm(end, size))
	}
}

// load reads a field in network byte order.
func (a *assembler) load(to asm.Register, offset int16, size asm.Size) {
	a.emit(asm.LoadMem(to, cursor, offset, size))
	if size != asm.Byte {
		a.emit(asm.HostTo(asm.BE, to, size))
	}
}

// stash copies size bytes, a multiple of four, from the frame to the stack.
func (a *assembler) stash(to, from, size int16) {
	for i := int16(0); i < size; i += 4 {
		a.emit(asm.LoadMem(asm.R1, cursor, from+i, asm.Word), asm.StoreMem(asm.RFP, to+i, asm.R1, asm.Word))
	}
}

// fill puts constant bytes, a multiple of four, on the stack.
func (a *assembler) fill(to int16, bytes []byte) {
	for i := 0; i < len(bytes); i += 4 {
		a.emit(asm.StoreImm(asm.RFP, to+int16(i), int64(int32(binary.NativeEndian.Uint32(bytes[i:]))), asm.Word))
	}
}

// mapAndKey sets the first two arguments of a call on a map.
func (a *assembler) mapAndKey(m *ebpf.Map, key int16) {
	a.emit(asm.LoadMapPtr(asm.R1, m.FD()), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, int32(key)))
}

// find leaves in R0 a pointer to the value of the key on the stack, or jumps.
func (a *assembler) find(m *ebpf.Map, key int16, missing label) {
	a.mapAndKey(m, key)
	a.emit(asm.FnMapLookupElem.Call(), asm.JEq.Imm(asm.R0, 0, missing))
}

// lookUp leaves in R0 the 64-bit value of the key on the stack, or jumps.
func (a *assembler) lookUp(m *ebpf.Map, key int16, missing label) {
	a.find(m, key, missing)
	a.emit(asm.LoadMem(asm.R0, asm.R0, 0, asm.DWord))
}

// keyAddrs4 starts a flow's key with two IPv4 addresses, at these offsets from the cursor.
func (a *assembler) keyAddrs4(remote, local int16) {
	a.fill(flowKeyAt+keyRemote, mappedPrefix)
	a.stash(flowKeyAt+keyRemote+12, remote, 4)
	a.fill(flowKeyAt+keyLocal, mappedPrefix)
	a.stash(flowKeyAt+keyLocal+12, local, 4)
}

// ifPortIn jumps if the port that is kept is in a set of the table of ports.
func (a *assembler) ifPortIn(ports *ebpf.Map, set portSet, then label) {
	otherwise := a.newLabel()
	a.emit(
		asm.Mov.Reg(asm.R1, kept), asm.RSh.Imm(asm.R1, 6), asm.Add.Imm(asm.R1, int32(set)*wordsPerSet),
		asm.StoreMem(asm.RFP, indexAt, asm.R1, asm.Word),
	)
	a.lookUp(ports, indexAt, otherwise)
	a.emit(asm.Mov.Reg(asm.R1, kept), asm.And.Imm(asm.R1, 63), asm.RSh.Reg(asm.R0, asm.R1), asm.JSet.Imm(asm.R0, 1, then))
	a.mark(otherwise)
}

// countLoss adds one to a counter of a [lostCopies], and jumps.
func (a *assembler) countLoss(lost *ebpf.Map, counter int, then label) {
	a.emit(asm.LoadMapValue(asm.R1, lost.FD(), uint32(8*counter)), asm.Mov.Imm(asm.R2, 1), asm.StoreXAdd(asm.R1, asm.R2, asm.DWord))
	a.jump(then)
}
