package spec

import (
	"errors"
	"fmt"
	"time"
)

// PageSize is the memory page size that we give every controller (CC.MPS 0).
const PageSize = 4096

// A Register is the offset of a PCIe register, or of a Fabrics property.
type Register uint32

// The registers. CAP, ASQ and ACQ have 64 bits and the rest 32.
const (
	RegCAP       Register = 0x00
	RegVS        Register = 0x08
	RegCC        Register = 0x14
	RegCSTS      Register = 0x1c
	RegAQA       Register = 0x24
	RegASQ       Register = 0x28
	RegACQ       Register = 0x30
	RegDoorbells Register = 0x1000
)

// Capabilities is the register CAP.
type Capabilities uint64

// MaxEntries is the size of the largest I/O queue. One entry always stays empty.
func (c Capabilities) MaxEntries() int { return int(c&0xffff) + 1 }

// ReadyTimeout is the longest that CSTS.RDY may take to follow CC.EN.
func (c Capabilities) ReadyTimeout() time.Duration {
	return time.Duration(max(c>>24&0xff, 1)) * 500 * time.Millisecond
}

// DoorbellStride is the distance between doorbells, in bytes.
func (c Capabilities) DoorbellStride() int { return 4 << (c >> 32 & 0xf) }

// Check reports why we cannot do I/O through such a controller.
func (c Capabilities) Check() error {
	const nvmCommandSet = 1 << 37
	if c&nvmCommandSet == 0 {
		return errors.New("the controller lacks the NVM command set; use one that stores blocks")
	}
	if smallest := PageSize << (c >> 48 & 0xf); smallest != PageSize {
		return fmt.Errorf("the controller's smallest page is %d bytes; use one that takes %d", smallest, PageSize)
	}
	if c.MaxEntries() < 2 {
		return errors.New("the controller's queues hold no command; update its firmware")
	}
	return nil
}

// A Version is the register VS.
type Version uint32

// Version11 is the first version that lists its active namespaces.
const Version11 Version = 0x10100

// Configuration is the register CC.
type Configuration uint32

// The parts of CC.
const (
	// Settings chooses the NVM command set, round robin, pages of PageSize and the usual entry sizes.
	Settings Configuration = 6<<16 | 4<<20
	Enable   Configuration = 1
	// Shutdown asks for a normal shutdown.
	Shutdown Configuration = 1 << 14
)

// State is the register CSTS.
type State uint32

// Ready follows CC.EN.
func (s State) Ready() bool { return s&1 != 0 }

// Fatal says that the controller needs a reset.
func (s State) Fatal() bool { return s&2 != 0 }

// ShutDown says that a shutdown is complete, and power may be cut.
func (s State) ShutDown() bool { return s>>2&3 == 2 }

// Gone says that no device answered the read.
func (s State) Gone() bool { return s == 0xffffffff }
