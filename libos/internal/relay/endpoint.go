package relay

import (
	"net/netip"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

// maxStaged bounds the frames that a host has staged, in bytes. It has room for a piece and its headers.
const maxStaged = pieceBytes + 4<<10

// A host is one of the two stacks of a lane, with the frames that it has sent.
//
// No frame is ever lost or late, so a host needs no timers and its clock stays
// at zero. A stack then delays no ACK, and so holds no bytes between calls.
type host struct {
	stack  *tcpip.Stack
	addr   netip.Addr
	memory []byte
	staged []nic.Frame
}

func (h *host) init(addr netip.Addr) {
	number := addr.As4()[3] // which is seed enough, since nobody else can send to these stacks
	h.stack = tcpip.New(tcpip.Config{Addrs: []netip.Prefix{netip.PrefixFrom(addr, 24)}, Leased: true, Seed: [32]byte{number}})
	h.addr, h.memory = addr, make([]byte, 0, maxStaged)
	h.stack.Attach(h, nic.Info{MAC: nic.MAC{0x02, 5: number}, MTU: nic.MaxMTU, Checksum: true, Segmentation: true})
}

// Stage implements [tcpip.Sink].
func (h *host) Stage(size int, _ nic.Offload) []byte {
	start := len(h.memory)
	if start+size > cap(h.memory) {
		return nil
	}
	h.memory = h.memory[:start+size]
	h.staged = append(h.staged, nic.Frame{Data: h.memory[start:], Checksum: nic.ChecksumGood})
	return h.memory[start:]
}

// sendTo gives peer all that is due, and reports whether there was anything.
// The peer may go on using the frames until release.
func (h *host) sendTo(peer *host, recorders []*capture.Recorder, flags capture.Flags) bool {
	h.stack.Output()
	for _, r := range recorders {
		for _, frame := range h.staged {
			r.Record(frame.Data, nil, flags|capture.Offloaded)
		}
	}
	peer.stack.InputHeld(h.staged)
	return len(h.staged) > 0
}

func (h *host) release(peer *host) {
	peer.stack.ReleaseHeld()
	h.memory, h.staged = h.memory[:0], h.staged[:0]
}
