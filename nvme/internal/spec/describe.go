package spec

import "github.com/duet/duet/nvme/internal/block"

// Describe fills in all of an Info but Transport, Queues and Depth. The
// transport may lower MaxTransfer, and set ReadOnly.
func Describe(c Controller, n Namespace) block.Info {
	transfer := maxBlocks << n.Shift
	if c.MaxTransfer != 0 {
		transfer = min(transfer, c.MaxTransfer)
	}
	erase := int64(maxBlocks) << n.Shift
	if c.WriteZeroes {
		// MDTS is not meant to bind Write Zeroes, but some drives think so, and Linux also keeps to it.
		erase = int64(transfer)
	}
	return block.Info{
		Model: c.Model, Serial: c.Serial, Firmware: c.Firmware,
		Size: n.Blocks << n.Shift, BlockSize: 1 << n.Shift,
		MaxTransfer: transfer, MaxErase: erase,
		ReadOnly: n.ReadOnly, WriteCache: c.WriteCache,
		FUA: true, Discard: c.Discard, WriteZeroes: c.WriteZeroes,
	}
}
