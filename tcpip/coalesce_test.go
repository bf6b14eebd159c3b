package tcpip

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/ip"
)

// A family is the addresses of a client and a server.
type family struct{ client, server netip.Prefix }

var families = map[string]family{
	"IPv4": {netip.PrefixFrom(peerAddr, 24), netip.PrefixFrom(ourAddr, 24)},
	"IPv6": {netip.MustParsePrefix("2001:2::2/64"), netip.MustParsePrefix("2001:2::1/64")},
}

// A streamEnd is one end of a connection, on a link without offloads.
type streamEnd struct {
	*Stack
	out      cable
	conn     *Conn
	readable int // events
}

func (e *streamEnd) Ready(events Events) {
	if events&Readable != 0 {
		e.readable++
	}
}

// sent returns copies of the frames that are due.
func (e *streamEnd) sent() (frames []nic.Frame) {
	e.Output()
	frames = cloneFrames(e.out.frames)
	e.out.memory, e.out.frames = e.out.memory[:0], e.out.frames[:0]
	return frames
}

func (e *streamEnd) read(most int) []byte {
	p := make([]byte, most)
	n, _ := e.conn.Read(p)
	return p[:n]
}

func cloneFrames(frames []nic.Frame) (clones []nic.Frame) {
	for _, frame := range frames {
		clones = append(clones, nic.Frame{Data: bytes.Clone(frame.Data), Checksum: frame.Checksum})
	}
	return clones
}

// streamEnds gives the same connection each time.
func streamEnds(t testing.TB, f family) (client, server *streamEnd) {
	open := func(addr netip.Prefix, mac nic.MAC) *streamEnd {
		e := &streamEnd{Stack: New(Config{Addrs: []netip.Prefix{addr}}), out: cable{memory: make([]byte, 0, 256<<10)}}
		e.Attach(&e.out, nic.Info{MAC: mac, MTU: 1500})
		return e
	}
	client, server = open(f.client, peerMAC), open(f.server, ourMAC)
	run := func(step time.Duration) {
		for range 10 {
			client.Advance(client.clock.Now().Add(step))
			server.Advance(client.clock.Now())
			server.Input(client.sent())
			client.Input(server.sent())
		}
	}
	run(time.Second) // for the addresses to prove unique
	listener, err := server.Listen(netip.AddrPortFrom(f.server.Addr(), 80), nil)
	require.NoError(t, err)
	client.conn, err = client.Dial(listener.LocalAddr())
	require.NoError(t, err)
	run(time.Microsecond)
	server.conn = listener.Accept()
	require.NotNil(t, server.conn)
	server.conn.Watch(server)
	client.conn.snd.Flight().SetECN(true)
	server.conn.snd.Flight().SetECN(true)
	return client, server
}

func streamNoise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // never fails
	return b
}

func TestABatchInOrderWakesTheReaderOnceAndDrawsOneACK(t *testing.T) {
	for name, f := range families {
		t.Run(name, func(t *testing.T) {
			client, server := streamEnds(t, f)
			data := streamNoise(12_000)
			_, err := client.conn.Write(data)
			require.NoError(t, err)
			batch := client.sent()
			require.Len(t, batch, 9)
			server.Input(batch)
			assert.Equal(t, 1, server.readable)
			assert.Len(t, server.sent(), 1)
			assert.Equal(t, data, server.read(len(data)))
		})
	}
}

// fixChecksums makes right those of a frame whose headers have been changed.
func fixChecksums(frame []byte, p *ip.Path) {
	packet, tcp := frame[nic.HeaderLen:], frame[p.TransportStart():]
	if p.Remote.Is4() {
		clear(packet[10:12])
		binary.BigEndian.PutUint16(packet[10:], ^wire.Sum(packet[:wire.IPv4Len], 0))
	}
	binary.BigEndian.PutUint16(tcp[wire.TCPChecksumOffset:], wire.PseudoSum(p.Local, p.Remote, wire.ProtoTCP, len(tcp)))
	wire.Finish(tcp, wire.TCPChecksumOffset)
}

// disturb does to a batch one of the things that must end a run of joined frames.
func disturb(random *rand.Rand, batch []nic.Frame, p *ip.Path) []nic.Frame {
	i := random.IntN(len(batch))
	frame, headers := batch[i].Data, p.TransportStart()+wire.TCPLen+wire.TimestampLen
	if len(frame) < headers {
		return batch
	}
	switch random.IntN(12) {
	case 0:
		return slices.Delete(batch, i, i+1)
	case 1:
		return slices.Insert(batch, random.IntN(len(batch)), cloneFrames(batch[i:i+1])...)
	case 2:
		batch[i].Data = frame[:random.IntN(len(frame))]
	case 3:
		batch[i].Data = append(frame, "padding"...)
	case 4:
		frame[random.IntN(len(frame))] ^= 1
	case 5:
		frame[random.IntN(headers)] ^= 1 << random.IntN(8)
		batch[i].Checksum = nic.ChecksumState(random.IntN(3))
	case 6: // a router's mark, in either family
		frame[nic.HeaderLen+1] |= 0x30
		if p.Remote.Is4() {
			frame[nic.HeaderLen+1] = 3
		}
		fixChecksums(frame, p)
	default:
		frame[random.IntN(headers)] ^= 1 << random.IntN(8)
		fixChecksums(frame, p)
	}
	return batch
}

// checkBatchesChangeNothing has one server take held batches, and its twin the same frames one at a time.
func checkBatchesChangeNothing(t *testing.T, f family, seed uint64) {
	random, data := rand.New(rand.NewPCG(seed, 0)), streamNoise(60_000)
	client, server := streamEnds(t, f)
	_, twin := streamEnds(t, f)
	if random.IntN(4) == 0 {
		server.conn.SetReadBuffer(10_000)
		twin.conn.SetReadBuffer(10_000)
	}
	for round := range 8 {
		now := client.clock.Now().Add(time.Duration(random.IntN(3000)) * time.Microsecond)
		for _, e := range []*streamEnd{client, server, twin} {
			e.Advance(now)
		}
		_, _ = client.conn.Write(data[random.IntN(len(data)):]) // as much as it takes
		if round == 6 {
			client.conn.Close()
		}
		batch := client.sent()
		if len(batch) > 0 && random.IntN(3) == 0 {
			batch = disturb(random, batch, &client.conn.path)
		}
		for _, frame := range batch {
			twin.Input([]nic.Frame{frame})
		}
		server.InputHeld(batch)
		compareReads := func() {
			for range random.IntN(3) {
				most := random.IntN(len(data) >> random.IntN(8))
				require.True(t, bytes.Equal(twin.read(most), server.read(most)), "seed %d", seed)
			}
		}
		compareReads()
		server.ReleaseHeld()
		for _, frame := range batch {
			clear(frame.Data)
		}
		compareReads()
		answers := server.sent()
		require.Equal(t, twin.sent(), answers, "seed %d", seed)
		require.Equal(t, twin.Stats(), server.Stats(), "seed %d", seed)
		a, b := twin.conn, server.conn
		require.Equal(t, []any{a.snd, a.stamps, a.rcv.Echo(), a.rcv.AckAt()}, []any{b.snd, b.stamps, b.rcv.Echo(), b.rcv.AckAt()}, "seed %d", seed)
		requireInvariants(t, server.Stack)
		client.Input(answers)
	}
	require.True(t, bytes.Equal(twin.read(1<<19), server.read(1<<19)), "seed %d", seed)
}

func TestJoiningAndHoldingChangeNothing(t *testing.T) {
	for name, f := range families {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(scaled(150)) {
				checkBatchesChangeNothing(t, f, seed)
			}
		})
	}
}

func FuzzBatches(f *testing.F) {
	f.Add(uint64(1))
	f.Fuzz(func(t *testing.T, seed uint64) {
		for _, family := range families {
			checkBatchesChangeNothing(t, family, seed)
		}
	})
}

func TestNoChangeToAFollowersHeadersGoesUnseen(t *testing.T) {
	for name, f := range families {
		t.Run(name, func(t *testing.T) {
			client, _ := streamEnds(t, f)
			_, err := client.conn.Write(streamNoise(5000))
			require.NoError(t, err)
			batch, p := client.sent(), &client.conn.path
			l := coalescer{tcpAt: p.TransportStart(), dataAt: p.TransportStart() + wire.TCPLen + wire.TimestampLen}
			// The length, and in IPv4 the identifier and checksum; the sequence number, checksum and urgent pointer.
			free := []int{18, 19}
			if p.Remote.Is4() {
				free = append(free, 16, 17, 24, 25)
			}
			for _, offset := range []int{4, 5, 6, 7, 16, 17, 18, 19} {
				free = append(free, l.tcpAt+offset)
			}
			require.NotNil(t, l.follower(batch[0].Data, batch[1].Data))
			for bit := range 8 * l.dataAt {
				frame, offset, mask := bytes.Clone(batch[1].Data), bit/8, byte(1)<<(bit%8)
				frame[offset] ^= mask
				fixChecksums(frame, p)
				if push := offset == l.tcpAt+13 && mask == byte(wire.PSH); !push && !slices.Contains(free, offset) {
					assert.Nil(t, l.follower(batch[0].Data, frame), "byte %d, bit %#x", offset, mask)
				}
			}
		})
	}
}
