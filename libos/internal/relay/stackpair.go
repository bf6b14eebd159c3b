package relay

import (
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/tcpip"
)

const (
	// pieceBytes is the most that crosses under one hold of a stack pair's lock. Its copies stay in the processor's cache.
	pieceBytes = 32 << 10
	// pairBytes is the most that a stack pair takes: its frames, and the spare queues of every size up to a piece.
	pairBytes = 2 * (maxStaged + 4*pieceBytes)
)

var errStalled = errors.New("duet: the local link's stacks have stalled; please report this, and use DUET_LINK=kernel meanwhile")

// A side is one of a stack pair's two endpoints, or a hop's end on it.
type side int

const (
	programSide side = iota
	kernelSide
)

func (s side) other() side { return 1 - s }

// A stackPair is two stacks that are wired to each other. Whoever holds its lock drives both.
type stackPair struct {
	index int

	mu        sync.Mutex
	endpoints *[2]endpoint // by side; nil until the first connection
	conns     map[*Conn]struct{}
	recorders []*capture.Recorder
	closed    bool
}

// A hop is the two ends of a connection across a stack pair, by side.
type hop [2]*tcpip.Conn

// start gives the kernel's side of each pair a different address, so that a capture tells
// their connections apart. The addresses (RFC 5737) never leave the process.
func (pair *stackPair) start() {
	pair.endpoints, pair.conns = new([2]endpoint), map[*Conn]struct{}{}
	pair.endpoints[programSide].init(netip.AddrFrom4([4]byte{192, 0, 2, 1}))
	pair.endpoints[kernelSide].init(netip.AddrFrom4([4]byte{192, 0, 2, byte(2 + pair.index)}))
}

// add opens c's hop from the side that opened its kernel connection.
func (pair *stackPair) add(c *Conn, opener side) error {
	pair.mu.Lock()
	defer pair.mu.Unlock()
	if pair.closed {
		return net.ErrClosed
	}
	if pair.endpoints == nil {
		pair.start()
	}
	acceptor := &pair.endpoints[opener.other()]
	ln, err := acceptor.stack.Listen(netip.AddrPortFrom(acceptor.addr, 0), nil)
	if err != nil {
		return err
	}
	defer ln.Close()
	c.hop[opener], err = pair.endpoints[opener].stack.Dial(ln.LocalAddr())
	if err != nil {
		return err
	}
	pair.settle()
	c.hop[opener.other()] = ln.Accept()
	if c.hop[opener.other()] == nil {
		c.hop[opener].Abort()
		return errStalled
	}
	pair.conns[c] = struct{}{}
	return nil
}

// remove ends c's hop with FINs, or with a reset.
func (pair *stackPair) remove(c *Conn, reset bool) {
	pair.mu.Lock()
	defer pair.mu.Unlock()
	if !reset {
		for _, end := range c.hop {
			end.Close()
			pair.settle()
		}
	}
	for _, end := range c.hop {
		end.Abort() // after the FINs this only ends TIME-WAIT, which guards against late frames
		pair.settle()
	}
	delete(pair.conns, c)
}

// closeWrite sends a FIN from one end of a hop.
func (pair *stackPair) closeWrite(h *hop, from side) {
	pair.mu.Lock()
	defer pair.mu.Unlock()
	_ = h[from].CloseWrite() // an error only says that the hop has ended
	pair.settle()
}

// A source is bytes to be sent: a slice or, if that is nil, a Blob.
type source struct {
	bytes []byte
	blob  tcpip.Blob
}

func (s source) len() int { return len(s.bytes) + s.blob.Len() }

func (s source) slice(from, to int) source {
	if s.bytes != nil {
		return source{bytes: s.bytes[from:to]}
	}
	return source{blob: s.blob.Slice(from, to)}
}

func (s source) writeTo(c *tcpip.Conn) (int, error) {
	if s.bytes != nil {
		return c.Write(s.bytes)
	}
	return c.WriteBlob(s.blob)
}

// carry writes src at one end of a hop, and reads it into dst at the other. The two may be the same bytes.
func (pair *stackPair) carry(h *hop, from side, dst []byte, src source) error {
	for start := 0; start < len(dst); start += pieceBytes {
		end := min(start+pieceBytes, len(dst))
		if err := pair.carryPiece(h, from, dst[start:end], src.slice(start, end)); err != nil {
			return err
		}
	}
	return nil
}

func (pair *stackPair) carryPiece(h *hop, from side, dst []byte, src source) error {
	pair.mu.Lock()
	defer pair.mu.Unlock()
	if _, err := src.writeTo(h[from]); err != nil { // an empty queue has room for a piece
		return err
	}
	to := from.other()
	for len(dst) > 0 {
		sent := pair.send(from)
		n, _ := h[to].Read(dst) // while the bytes are still in the frames, which spares a copy
		dst = dst[n:]
		pair.release(from)
		if answered := pair.turn(to); !sent && !answered {
			return errStalled
		}
	}
	return nil
}

func (pair *stackPair) send(from side) bool {
	var flags capture.Flags
	if from == programSide {
		flags = capture.Outgoing
	}
	return pair.endpoints[from].sendTo(&pair.endpoints[from.other()], pair.recorders, flags)
}

func (pair *stackPair) release(from side) {
	pair.endpoints[from].release(&pair.endpoints[from.other()])
}

func (pair *stackPair) turn(from side) (sent bool) {
	sent = pair.send(from)
	pair.release(from)
	return sent
}

// settle runs both stacks until neither has a frame to send.
func (pair *stackPair) settle() {
	for busy := true; busy; {
		busy = pair.turn(programSide)
		busy = pair.turn(kernelSide) || busy
	}
}
