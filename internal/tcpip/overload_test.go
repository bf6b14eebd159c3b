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

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

var million = flag.Bool("million", false, "give the tests of scale a million connections or SYNs, which takes 3 GiB")

// millionOr returns the size of a test of scale.
func millionOr(slice int) int {
	if *million {
		return 1_000_000
	}
	return slice
}

// putSYN builds a synthetic SYN to ourAddr in frame.
func putSYN(frame []byte, from netip.AddrPort, port uint16, irs uint32) nic.Frame {
	h := wire.TCPHeader{SrcPort: from.Port(), DstPort: port, Seq: irs, Flags: wire.SYN, Window: 0xffff}
	h.MSS, h.SACKPermitted = 1460, true
	frame = frame[:transportStart+h.Len()]
	wire.Ethernet(frame).Put(ourMAC, peerMAC, wire.TypeIPv4)
	wire.IPv4(frame[nic.HeaderLen:]).Put(from.Addr(), ourAddr, wire.ProtoTCP, wire.IPv4Len+h.Len())
	h.Put(frame[transportStart:], 0)
	return nic.Frame{Data: frame, Checksum: nic.ChecksumGood}
}

// The SYNs come at 100,000 a second of virtual time, from addresses that never answer.
func TestConnectsSucceedAmongSYNsThatNeverComplete(t *testing.T) {
	for name, subnet := range map[string]byte{"beyond the router": 19, "on the link": 18} {
		t.Run(name, func(t *testing.T) {
			const batch = 200
			count, random := millionOr(60_000), rand.New(rand.NewPCG(1, 0))
			p := newPair(t, nic.Info{MTU: 1500, Checksum: true})
			p.server = New(Config{Addrs: []netip.Prefix{netip.PrefixFrom(ourAddr, 16)}, Gateway: peerAddr})
			p.server.Attach(&p.down, nic.Info{MAC: ourMAC, MTU: 1500, Checksum: true})
			listeners, frame := p.listen(8), make([]byte, 128)
			flood := func() {
				for range batch / 2 {
					from := netip.AddrFrom4([4]byte{198, subnet, byte(1 + random.IntN(250)), byte(random.Uint32())})
					port := uint16(1 + random.IntN(len(listeners)))
					p.server.Input([]nic.Frame{putSYN(frame, netip.AddrPortFrom(from, uint16(1024+random.IntN(60_000))), port, random.Uint32())})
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
	frames := []nic.Frame{putSYN(frame, netip.AddrPortFrom(peerAddr, 5000), 1, 7)}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		p.server.Input(frames)
		p.down.memory, p.down.frames = p.down.memory[:0], p.down.frames[:0]
	}))
	assert.EqualValues(t, 101, p.server.Stats().Cookies)
}
