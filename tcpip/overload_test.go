package tcpip

import (
	"flag"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/ip"
)

var million = flag.Bool("million", false, "give the tests of scale a million connections or SYNs, which takes 3 GiB")

// millionOr returns the size of a test of scale.
func millionOr(slice int) int {
	if *million {
		return 1_000_000
	}
	return slice
}

// putSYN builds a synthetic SYN to the server in frame.
func (p *pair) putSYN(frame []byte, from, to netip.AddrPort, irs uint32) nic.Frame {
	h := wire.TCPHeader{SrcPort: from.Port(), DstPort: to.Port(), Seq: irs, Flags: wire.SYN, Window: 0xffff}
	h.MSS, h.SACKPermitted = 1460, true
	way := ip.Path{Local: from.Addr(), Remote: to.Addr()}
	frame = frame[:way.TransportStart()+h.Len()]
	h.Put(p.client.ip.PutHeaders(frame, ourMAC, &way, wire.ProtoTCP, h.Len(), false), 0)
	return nic.Frame{Data: frame, Checksum: nic.ChecksumGood}
}

// The SYNs come at 100,000 a second of virtual time, from addresses that never answer.
func TestConnectsSucceedAmongSYNsThatNeverComplete(t *testing.T) {
	v4 := family{netip.PrefixFrom(peerAddr, 16), netip.PrefixFrom(ourAddr, 16)}
	for name, c := range map[string]struct {
		family
		sources string // but for their last two bytes
	}{
		"IPv4 beyond the router": {v4, "198.19.0.0"}, "IPv4 on the link": {v4, "198.18.0.0"},
		"IPv6 beyond the router": {families["IPv6"], "2001:2:0:1::"}, "IPv6 on the link": {families["IPv6"], "2001:2::"},
	} {
		t.Run(name, func(t *testing.T) {
			const batch = 200
			count, random := millionOr(60_000), rand.New(rand.NewPCG(1, 0))
			p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
			p.client = New(Config{Addrs: []netip.Prefix{c.client}, Role: RoleDedicated})
			p.client.Attach(&p.up, nic.Info{MAC: peerMAC, MTU: 1500, Checksum: true})
			p.server = New(Config{Addrs: []netip.Prefix{c.server}, Gateway: c.client.Addr(), Role: RoleDedicated})
			p.server.Attach(&p.down, nic.Info{MAC: ourMAC, MTU: 1500, Checksum: true})
			listeners, frame, source := p.listen(8), make([]byte, 128), netip.MustParseAddr(c.sources).As16()
			flood := func() {
				for range batch / 2 {
					source[14], source[15] = byte(1+random.IntN(250)), byte(random.Uint32())
					from := netip.AddrPortFrom(netip.AddrFrom16(source).Unmap(), uint16(1024+random.IntN(60_000)))
					p.server.Input([]nic.Frame{p.putSYN(frame, from, listeners[random.IntN(len(listeners))].LocalAddr(), random.Uint32())})
				}
				p.advance(time.Millisecond)
			}

			before, peak, served := liveHeap(), 0, 0
			for i := range count / batch {
				l := listeners[i%len(listeners)]
				client, err := p.client.Dial(l.LocalAddr())
				p.check(err)
				flood()
				p.client.Output()
				p.up.deliver(p.server)
				flood() // between the SYN and its ACK
				p.settle()
				if server := l.Accept(); server != nil {
					p.exchange(client, server)
					served++
				}
				client.Abort()
				if i%(count/batch/5) == 0 {
					peak = max(peak, liveHeap()-before)
				}
				require.LessOrEqual(t, p.server.Stats().Conns, maxHalfOpen+1)
			}
			stats := p.server.Stats()
			t.Logf("%d SYNs, %d cookies: %d of %d connects served at the first try; at most %d KiB of heap", count, stats.Cookies, served, count/batch, peak>>10)
			assert.Greater(t, int(stats.Cookies), count/2)
			assert.GreaterOrEqual(t, 100*served, 99*count/batch)
			assert.Less(t, peak, 32<<20)
			assert.Zero(t, stats.BufferBytes)

			for range 150 {
				p.advance(time.Second)
				p.settle()
			}
			assert.Zero(t, gauges(p.server))
			runtime.KeepAlive(p)
		})
	}
}

func TestCookieCostsNoMemory(t *testing.T) {
	p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
	l, frame := p.listen(1)[0], make([]byte, 128)
	p.connect(l)
	l.halfOpen = Backlog
	frames := []nic.Frame{p.putSYN(frame, netip.AddrPortFrom(peerAddr, 5000), l.LocalAddr(), 7)}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		p.server.Input(frames)
		p.down.memory, p.down.frames = p.down.memory[:0], p.down.frames[:0]
	}))
	assert.EqualValues(t, 101, p.server.Stats().Cookies)
}
