package spec

import (
	"bytes"
	"fmt"
	"strings"
	"time"
)

// A Controller is what we use of the Identify Controller data.
type Controller struct {
	Model, Serial, Firmware string
	// NQN names the subsystem.
	NQN string
	ID  uint16
	// MaxTransfer is MDTS in bytes, for a smallest page of PageSize. Zero is no limit.
	MaxTransfer int
	// Namespaces is the highest number that a namespace may have.
	Namespaces                       uint32
	WriteCache, Discard, WriteZeroes bool
	// ShutdownTime is RTD3E, and zero if the controller does not say.
	ShutdownTime time.Duration

	// The rest is for Fabrics.

	// KeepAliveStep is KAS, and zero for a controller without the timer.
	KeepAliveStep time.Duration
	// MaxCommands is MAXCMD, the most that one queue may have open. Zero is no limit.
	MaxCommands int
	// InCapsule is how many bytes of data fit in an I/O command's capsule, and
	// InCapsuleOffset is ICDOFF in bytes.
	InCapsule, InCapsuleOffset int
	// SGLSupport is SGLS.
	SGLSupport uint32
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
		Serial: text(b[4:24]), Model: text(b[24:64]), Firmware: text(b[64:72]), NQN: text(b[768:1024]),
		ID:              le.Uint16(b[78:]),
		ShutdownTime:    time.Duration(le.Uint32(b[88:])) * time.Microsecond,
		KeepAliveStep:   time.Duration(le.Uint16(b[320:])) * 100 * time.Millisecond,
		MaxCommands:     int(le.Uint16(b[514:])),
		Namespaces:      le.Uint32(b[516:]),
		Discard:         optional&datasetManagement != 0,
		WriteZeroes:     optional&writeZeroes != 0,
		WriteCache:      b[525]&1 != 0,
		SGLSupport:      le.Uint32(b[536:]),
		InCapsule:       max(16*int(min(le.Uint32(b[1792:]), 1<<26))-CommandSize, 0),
		InCapsuleOffset: 16 * int(le.Uint16(b[1800:])),
	}
	if mdts := b[77]; mdts != 0 {
		c.MaxTransfer = PageSize << min(mdts, largestMDTS)
	}
	return c, nil
}

// text makes a padded ASCII field safe to print.
func text(field []byte) string {
	field, _, _ = bytes.Cut(field, []byte{0})
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, string(field)))
}

func short(what string, got, want int) error {
	return fmt.Errorf("the controller sent %d bytes of %s data instead of %d", got, what, want)
}
