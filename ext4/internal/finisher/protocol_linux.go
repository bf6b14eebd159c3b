package finisher

import (
	"github.com/duet/duet/ext4/internal/redo"
	"github.com/duet/duet/internal/finisher/devices"
)

// protocol must change with these messages, and with the layout of the shared memory.
const protocol = 2

// The shared memory holds the redo log, and then the latest session of the device's devices.Fencer.
const sessionOffset, sharedSize = redo.DefaultSize, redo.DefaultSize + 8

// A report is sent by the finisher when it starts, and again when it stands by.
type report struct {
	// The finisher of a link, which an older duet command would start in place of this one, leaves these zero.
	VolumeProtocol, LogVersion int
	Error                      string
}

// An order is sent by the program.
type order struct {
	// Device comes first, with the descriptor of the log and then those of the devices.Handover.
	Device *devices.Route
	Leave  bool
}
