package relay

import (
	"net/netip"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

// maxStaged bounds the frames that an endpoint has staged, in bytes. It has room for a piece and its headers.
const maxStaged = pieceBytes + 4<<10

// An endpoint is one of the two stacks of a stack pair, with the frames that it has sent.
//
// No frame is ever lost or late, so an endpoint needs no timers and its clock stays
// at zero. A stack then delays no ACK, and so holds no bytes between calls.
type endpoint struct {
	stack  *tcpip.Stack
	addr   netip.Addr
	memory []byte
	staged []nic.Frame
}

func (e *endpoint) init(addr netip.Addr) {
	number := addr.As4()[3] // a predictable seed is safe, since nobody else can send to these stacks
	e.stack = tcpip.New(tcpip.Config{Addrs: []netip.Prefix{netip.PrefixFrom(addr, 24)}, Role: tcpip.RoleDedicated, Seed: [32]byte{number}})
	e.addr, e.memory = addr, make([]byte, 0, maxStaged)
	e.stack.Attach(e, nic.Info{MAC: nic.MAC{0x02, 5: number}, MTU: nic.MaxMTU, Checksum: true, Segmentation: true})
}

// Stage implements [tcpip.Sink].
func (e *endpoint) Stage(size int, _ nic.Offload) []byte {
	start := len(e.memory)
	if start+size > cap(e.memory) {
		return nil
	}
	e.memory = e.memory[:start+size]
	e.staged = append(e.staged, nic.Frame{Data: e.memory[start:], Checksum: nic.ChecksumGood})
	return e.memory[start:]
}

// sendTo gives peer all that is due, and reports whether there was anything.
// The peer may go on using the frames until release.
func (e *endpoint) sendTo(peer *endpoint, recorders []*capture.Recorder, flags capture.Flags) bool {
	e.stack.Output()
	for _, r := range recorders {
		for _, frame := range e.staged {
			r.Record(frame.Data, nil, flags|capture.Offloaded)
		}
	}
	peer.stack.InputHeld(e.staged)
	return len(e.staged) > 0
}

func (e *endpoint) release(peer *endpoint) {
	peer.stack.ReleaseHeld()
	e.memory, e.staged = e.memory[:0], e.staged[:0]
}
