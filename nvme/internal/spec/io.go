package spec

import "github.com/duet/duet/nvme/internal/block"

// RangeSize is the size of a Discard's data: one Dataset Management range.
const RangeSize = 16

// maxBlocks is the most that the 16-bit count of a read, write or Write Zeroes can say.
const maxBlocks = 1 << 16

const (
	// ForceUnitAccess is a bit of a write's Dword12.
	ForceUnitAccess = 1 << 30
	// Deallocate is a bit of Dataset Management's Dword11.
	Deallocate = 1 << 2
)

// Build overwrites entry with the command that does c, which is within the
// limits that [Describe] gave. The data of a Discard is from [Namespace.PutRange].
func (n *Namespace) Build(entry *Command, c *block.Command) {
	*entry = Command{Namespace: n.ID}
	length := int64(len(c.Data))
	switch c.Op {
	case block.Read:
		entry.Opcode = OpRead
	case block.Write:
		entry.Opcode = OpWrite
	case block.WriteZeroes:
		entry.Opcode, length = OpWriteZeroes, c.Length
	case block.Discard:
		entry.Opcode, entry.Dword11 = OpDatasetManagement, Deallocate
		return
	case block.Flush:
		entry.Opcode = OpFlush
		return
	}
	first := uint64(c.Offset) >> (n.Shift & 63)
	entry.Dword10, entry.Dword11 = uint32(first), uint32(first>>32)
	entry.Dword12 = uint32(uint16(length>>(n.Shift&63) - 1))
	if c.FUA && c.Op != block.Read {
		entry.Dword12 |= ForceUnitAccess
	}
}

// PutRange writes the data of the Discard c to b[:RangeSize].
func (n *Namespace) PutRange(b []byte, c *block.Command) {
	le.PutUint32(b, 0)
	le.PutUint32(b[4:], uint32(c.Length>>n.Shift))
	le.PutUint64(b[8:], uint64(c.Offset)>>n.Shift)
}
