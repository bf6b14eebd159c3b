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
	// pieceBytes is the most that crosses under one hold of a lane's lock. Its copies stay in the processor's cache.
	pieceBytes = 32 << 10
	// laneBytes is the most that a lane takes: its frames, and the spare queues of every size up to a piece.
	laneBytes = 2 * (maxStaged + 4*pieceBytes)
)

var errStalled = errors.New("duet: the local link's stacks have stalled; please report this, and use DUET_LINK=kernel meanwhile")

// A side is one of a lane's two hosts, or a hop's end on it.
type side int

const (
	programSide side = iota
	kernelSide
)

func (s side) other() side { return 1 - s }

// A lane is two stacks that are wired to each other. Whoever holds its lock drives both.
type lane struct {
	index int

	mu        sync.Mutex
	hosts     *[2]host // by side; nil until the first connection
	conns     map[*Conn]struct{}
	recorders []*capture.Recorder
	closed    bool
}

// A hop is the two ends of a connection across a lane, by side.
type hop [2]*tcpip.Conn

// start gives each lane's relay an address of its own, so that a capture tells
// their connections apart. The addresses (RFC 5737) never leave the process.
func (l *lane) start() {
	l.hosts, l.conns = new([2]host), map[*Conn]struct{}{}
	l.hosts[programSide].init(netip.AddrFrom4([4]byte{192, 0, 2, 1}))
	l.hosts[kernelSide].init(netip.AddrFrom4([4]byte{192, 0, 2, byte(2 + l.index)}))
}

// add opens c's hop from the side that opened its kernel connection.
func (l *lane) add(c *Conn, opener side) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return net.ErrClosed
	}
	if l.hosts == nil {
		l.start()
	}
	acceptor := &l.hosts[opener.other()]
	ln, err := acceptor.stack.Listen(netip.AddrPortFrom(acceptor.addr, 0), nil)
	if err != nil {
		return err
	}
	defer ln.Close()
	c.hop[opener], err = l.hosts[opener].stack.Dial(ln.LocalAddr())
	if err != nil {
		return err
	}
	l.settle()
	c.hop[opener.other()] = ln.Accept()
	if c.hop[opener.other()] == nil {
		c.hop[opener].Abort()
		return errStalled
	}
	l.conns[c] = struct{}{}
	return nil
}

// remove ends c's hop with FINs, or with a reset.
func (l *lane) remove(c *Conn, reset bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !reset {
		for _, end := range c.hop {
			end.Close()
			l.settle()
		}
	}
	for _, end := range c.hop {
		end.Abort() // after the FINs this only ends TIME-WAIT, which guards against late frames
		l.settle()
	}
	delete(l.conns, c)
}

// closeWrite sends a FIN from one end of a hop.
func (l *lane) closeWrite(h *hop, from side) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = h[from].CloseWrite() // an error only says that the hop has ended
	l.settle()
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
func (l *lane) carry(h *hop, from side, dst []byte, src source) error {
	for start := 0; start < len(dst); start += pieceBytes {
		end := min(start+pieceBytes, len(dst))
		if err := l.carryPiece(h, from, dst[start:end], src.slice(start, end)); err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) carryPiece(h *hop, from side, dst []byte, src source) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, err := src.writeTo(h[from]); err != nil { // an empty queue has room for a piece
		return err
	}
	to := from.other()
	for len(dst) > 0 {
		sent := l.send(from)
		n, _ := h[to].Read(dst) // while the bytes are still in the frames, which spares a copy
		dst = dst[n:]
		l.release(from)
		if answered := l.turn(to); !sent && !answered {
			return errStalled
		}
	}
	return nil
}

func (l *lane) send(from side) bool {
	var flags capture.Flags
	if from == programSide {
		flags = capture.Outgoing
	}
	return l.hosts[from].sendTo(&l.hosts[from.other()], l.recorders, flags)
}

func (l *lane) release(from side) { l.hosts[from].release(&l.hosts[from.other()]) }

func (l *lane) turn(from side) (sent bool) {
	sent = l.send(from)
	l.release(from)
	return sent
}

// settle runs both stacks until neither has anything to say.
func (l *lane) settle() {
	for busy := true; busy; {
		busy = l.turn(programSide)
		busy = l.turn(kernelSide) || busy
	}
}
