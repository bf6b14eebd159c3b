package spec

import (
	"fmt"
	"time"

	"github.com/duet/duet/nvme/internal/block"
)

// A Controller is what we use of the Identify Controller data.
type Controller struct {
	Model, Serial, Firmware string
	// MaxTransfer is MDTS in bytes, for a smallest page of PageSize. Zero is no limit.
	MaxTransfer                      int
	WriteCache, Discard, WriteZeroes bool
	// ShutdownTime is RTD3E, and zero if the controller does not say.
	ShutdownTime time.Duration
	RetryDelays  RetryDelays

	// The rest is for Fabrics.

	// MaxCommands is MAXCMD, the most that one queue may have open. Zero is no limit.
	MaxCommands int
	// InCapsule is how many bytes of data fit in an I/O command's capsule, and
	// InCapsuleOffset is ICDOFF in bytes.
	InCapsule, InCapsuleOffset int
}

// ParseController reads the answer to [IdentifyController].
func ParseController(b []byte) (Controller, error) {
	if len(b) < IdentifySize {
		return Controller{}, short("Identify Controller", len(b), IdentifySize)
	}
	const (
		datasetManagement = 1 << 2
		writeZeroes       = 1 << 3
		largestMDTS       = 18 // 1 GiB, so that it fits any int
	)
	optional := le.Uint16(b[520:])
	c := Controller{
		Serial: block.Text(b[4:24]), Model: block.Text(b[24:64]), Firmware: block.Text(b[64:72]),
		ShutdownTime:    time.Duration(le.Uint32(b[88:])) * time.Microsecond,
		MaxCommands:     int(le.Uint16(b[514:])),
		Discard:         optional&datasetManagement != 0,
		WriteZeroes:     optional&writeZeroes != 0,
		WriteCache:      b[525]&1 != 0,
		InCapsule:       max(16*int(min(le.Uint32(b[1792:]), 1<<26))-CommandSize, 0),
		InCapsuleOffset: 16 * int(le.Uint16(b[1800:])),
	}
	for i := range c.RetryDelays {
		c.RetryDelays[i] = time.Duration(le.Uint16(b[128+2*i:])) * 100 * time.Millisecond
	}
	if mdts := b[77]; mdts != 0 {
		c.MaxTransfer = PageSize << min(mdts, largestMDTS)
	}
	return c, nil
}

func short(what string, got, want int) error {
	return fmt.Errorf("the controller sent %d bytes of %s data instead of %d", got, what, want)
}
