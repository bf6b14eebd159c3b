package spec

import (
	"encoding/binary"

	"github.com/duet/duet/nvme/internal/block"
)

// The sizes of queue entries, in bytes.
const (
	CommandSize    = 64
	CompletionSize = 16
)

// UseSGL in a command's Flags says that its Pointer is an SGL descriptor (PSDT 01b).
const UseSGL = 1 << 6

var le = binary.LittleEndian

// A Command is a submission queue entry. On a little-endian machine its memory
// is its encoding, so it can be built in place in a queue.
type Command struct {
	Opcode Opcode
	Flags  uint8
	ID     uint16
	// Namespace holds the command type of a Fabrics command in its low byte.
	Namespace uint32
	_         [2]uint64
	// Pointer is two PRP entries or one SGL descriptor.
	Pointer                                              [2]uint64
	Dword10, Dword11, Dword12, Dword13, Dword14, Dword15 uint32
}

// Encode writes c to b[:CommandSize].
func (c *Command) Encode(b []byte) {
	e := (*[CommandSize]byte)(b)
	e[0], e[1] = byte(c.Opcode), c.Flags
	le.PutUint16(e[2:], c.ID)
	le.PutUint32(e[4:], c.Namespace)
	clear(e[8:24])
	le.PutUint64(e[24:], c.Pointer[0])
	le.PutUint64(e[32:], c.Pointer[1])
	le.PutUint32(e[40:], c.Dword10)
	le.PutUint32(e[44:], c.Dword11)
	le.PutUint32(e[48:], c.Dword12)
	le.PutUint32(e[52:], c.Dword13)
	le.PutUint32(e[56:], c.Dword14)
	le.PutUint32(e[60:], c.Dword15)
}

// DecodeCommand reads e as a controller would.
func DecodeCommand(e *[CommandSize]byte) Command {
	return Command{
		Opcode: Opcode(e[0]), Flags: e[1], ID: le.Uint16(e[2:]), Namespace: le.Uint32(e[4:]),
		Pointer: [2]uint64{le.Uint64(e[24:]), le.Uint64(e[32:])},
		Dword10: le.Uint32(e[40:]), Dword11: le.Uint32(e[44:]), Dword12: le.Uint32(e[48:]),
		Dword13: le.Uint32(e[52:]), Dword14: le.Uint32(e[56:]), Dword15: le.Uint32(e[60:]),
	}
}

// A Completion is a completion queue entry.
type Completion struct {
	// Result is dwords 0 and 1, whose meaning depends on the command.
	Result uint64
	// Head is how far the controller has read in the submission queue Queue.
	Head, Queue uint16
	ID          uint16
	Status      StatusField
}

// DecodeCompletion reads e.
func DecodeCompletion(e *[CompletionSize]byte) Completion {
	return Completion{
		Result: le.Uint64(e[:]), Head: le.Uint16(e[8:]), Queue: le.Uint16(e[10:]),
		ID: le.Uint16(e[12:]), Status: StatusField(le.Uint16(e[14:])),
	}
}

// Encode writes c to b[:CompletionSize], as a controller would.
func (c *Completion) Encode(b []byte) {
	e := (*[CompletionSize]byte)(b)
	le.PutUint64(e[:], c.Result)
	le.PutUint16(e[8:], c.Head)
	le.PutUint16(e[10:], c.Queue)
	le.PutUint16(e[12:], c.ID)
	le.PutUint16(e[14:], uint16(c.Status))
}

// A StatusField is the last two bytes of a completion: the phase tag, the status and its flags.
type StatusField uint16

// DoNotRetry says that the same command would fail again.
const DoNotRetry StatusField = 1 << 15

// FieldOf returns the field that carries s, with no flags.
func FieldOf(s block.Status) StatusField { return StatusField(s) << 1 }

// Code is the status, which is zero for success.
func (f StatusField) Code() block.Status { return block.Status(f >> 1 & 0x7ff) }

// Err is the status as an error, or nil for success.
func (f StatusField) Err() error {
	if f.Code() == 0 {
		return nil
	}
	return f.Code()
}
