package tcpip

import (
	"io"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/nic"
)

// A cable is a Sink that stops allocating once it has its working size.
type cable struct {
	memory []byte
	frames []nic.Frame
}

func (c *cable) Stage(size int, offload nic.Offload) []byte {
	start := len(c.memory)
	if start+size > cap(c.memory) {
		return nil
	}
	c.memory = c.memory[:start+size]
	frame := nic.Frame{Data: c.memory[start:]}
	if offload.ChecksumStart != 0 {
		frame.Checksum = nic.ChecksumGood
	}
	c.frames = append(c.frames, frame)
	return frame.Data
}

func (c *cable) deliver(to *Stack) (moved bool) {
	moved = len(c.frames) > 0
	to.Input(c.frames)
	c.memory, c.frames = c.memory[:0], c.frames[:0]
	return moved
}

// A pair is a client and a server on a perfect link, for measuring. Its methods
// call testify only on failure, because it allocates.
type pair struct {
	t              testing.TB
	client, server *Stack
	up, down       cable
	now            Instant
	scratch        []byte
}

func newPair(t testing.TB, link nic.Info) *pair {
	p := &pair{t: t, scratch: make([]byte, 64<<10)}
	attach := func(addr netip.Addr, mac nic.MAC, c *cable) *Stack {
		memory, _ := connmem.New() // nil on other systems
		if memory != nil {
			t.Cleanup(func() { _ = memory.Close() })
		}
		s := New(Config{Addrs: []netip.Prefix{netip.PrefixFrom(addr, 24)}, Memory: memory})
		c.memory, link.MAC = make([]byte, 0, 1<<20), mac
		s.Attach(c, link)
		return s
	}
	p.client, p.server = attach(peerAddr, peerMAC, &p.up), attach(ourAddr, ourMAC, &p.down)
	return p
}

// footprint returns the live heap, and the shared memory that the stacks hold.
func (p *pair) footprint() int {
	bytes := liveHeap()
	for _, s := range []*Stack{p.client, p.server} {
		if m := s.config.Memory; m != nil {
			bytes += m.Resident()
		}
	}
	return bytes
}

func (p *pair) check(err error) {
	if err != nil {
		require.NoError(p.t, err)
	}
}

func (p *pair) advance(d time.Duration) {
	p.now = p.now.Add(d)
	p.client.Advance(p.now)
	p.server.Advance(p.now)
}

// settle moves frames until there are none.
func (p *pair) settle() {
	p.advance(50 * time.Microsecond)
	for moved := true; moved; {
		p.client.Output()
		p.client.Flushed()
		moved = p.up.deliver(p.server)
		p.server.Output()
		p.server.Flushed()
		moved = p.down.deliver(p.client) || moved
	}
}

func (p *pair) listen(ports int) []*Listener {
	listeners := make([]*Listener, ports)
	for i := range listeners {
		l, err := p.server.Listen(netip.AddrPortFrom(p.server.config.Addrs[0].Addr(), uint16(1+i)), nil)
		p.check(err)
		listeners[i] = l
	}
	return listeners
}

func (p *pair) connect(l *Listener) (client, server *Conn) {
	client, err := p.client.Dial(l.LocalAddr())
	p.check(err)
	p.settle()
	return client, l.Accept()
}

func (p *pair) move(from, to *Conn, size int) {
	_, err := from.Write(p.scratch[:size])
	p.check(err)
	p.settle()
	_, err = io.ReadFull(to, p.scratch[:size])
	p.check(err)
}

func (p *pair) exchange(client, server *Conn) {
	p.move(client, server, 40)
	p.move(server, client, 130)
}
