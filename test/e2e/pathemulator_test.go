//go:build linux

package e2e

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic/wire"
)

// maxOnTheWay bounds the frames in a pathDirection, far above what any path here holds.
const maxOnTheWay = 1 << 14

// A pathShape is what an emulated path does to IP packets, in each direction. Chances are per packet.
type pathShape struct {
	rtt, queue time.Duration // the queue drops what would wait longer
	megabits   int
	loss, late float64
	lateBy     time.Duration
	marks      float64 // of packets that allow ECN
	mtu        int     // if set, longer packets vanish
}

// A pathDirection is one direction of a path.
type pathDirection struct {
	pathShape
	to           []*os.File
	onTime, slow chan delayedFrame
	cwr          atomic.Int64 // segments that said their sender had slowed down

	mu     sync.Mutex
	random *rand.Rand
	freeAt time.Time // of the bottleneck
}

type delayedFrame struct {
	at   time.Time
	data []byte
}

func (l *pathDirection) carryFrom(port *os.File) {
	for buffer := make([]byte, 1<<16); ; {
		n, err := port.Read(buffer)
		if err != nil {
			return
		}
		l.admit(bytes.Clone(buffer[:n]))
	}
}

func (l *pathDirection) admit(frame wire.Ethernet) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, line, delay := time.Now(), l.onTime, l.rtt/2
	if l.freeAt.Before(now) {
		l.freeAt = now
	}
	if packet, ok := wire.ViewIPv4(frame.Payload()); ok && frame.Type() == wire.TypeIPv4 {
		if l.random.Float64() < l.loss || l.freeAt.Sub(now) > l.queue || l.mtu > 0 && packet.TotalLen() > l.mtu {
			return
		}
		if l.random.Float64() < l.late {
			line, delay = l.slow, delay+l.lateBy
		}
		if l.marks > 0 {
			l.mark(packet)
		}
	}
	l.freeAt = l.freeAt.Add(time.Duration(len(frame)) * 8 * time.Microsecond / time.Duration(l.megabits))
	select {
	case line <- delayedFrame{l.freeAt.Add(delay), frame}:
	default:
	}
}

func (l *pathDirection) mark(packet wire.IPv4) {
	const ecnBits, checksumOffset = 3, 10
	if tcp, ok := wire.ViewTCP(packet.Payload()); ok && tcp.Flags()&(wire.CWR|wire.SYN) == wire.CWR {
		l.cwr.Add(1)
	}
	if packet[1]&ecnBits != 0 && packet.ChecksumOK() && l.random.Float64() < l.marks {
		packet[1] |= ecnBits
		binary.BigEndian.PutUint16(packet[checksumOffset:], 0)
		binary.BigEndian.PutUint16(packet[checksumOffset:], ^wire.Sum(packet[:packet.HeaderLen()], 0))
	}
}

func (l *pathDirection) deliver(line <-chan delayedFrame, stop <-chan struct{}) {
	for {
		select {
		case <-stop:
			return
		case frame := <-line:
			time.Sleep(time.Until(frame.at))
			for _, port := range l.to {
				_, _ = port.Write(frame.data) // a failure is a loss like any other
			}
		}
	}
}

// A pathHost is a namespace with a veth that leads to the emulator.
type pathHost struct {
	testnet.Device
	addr netip.Prefix
	port *os.File
}

func newPathHost(tb testing.TB, number byte) *pathHost {
	tb.Helper()
	veth := testrig.Veth(tb, testnet.VethOptions{})
	require.NoError(tb, veth.Server.DisableOffloads(), "the emulator carries only finished frames")
	attrs, err := veth.Client.Attrs()
	require.NoError(tb, err)
	fd := testrig.In(tb, veth.Client.Namespace, func() (int, error) {
		return unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	})
	port := os.NewFile(uintptr(fd), "packet socket")
	tb.Cleanup(func() { _ = port.Close() })
	everyProtocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	require.NoError(tb, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16*mib))
	require.NoError(tb, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	require.NoError(tb, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: attrs.Index}))
	return &pathHost{veth.Server, netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, number}), 24), port}
}

// connectDirection carries frames from some hosts to others. Directions with the same seed lose the same nth packets.
func connectDirection(tb testing.TB, shape pathShape, seed uint64, from, to []*pathHost) *pathDirection {
	l := &pathDirection{
		pathShape: shape, random: rand.New(rand.NewPCG(seed, 0)),
		onTime: make(chan delayedFrame, maxOnTheWay), slow: make(chan delayedFrame, maxOnTheWay),
	}
	for _, h := range to {
		l.to = append(l.to, h.port)
	}
	for _, h := range from {
		go l.carryFrom(h.port)
	}
	go l.deliver(l.onTime, tb.Context().Done())
	go l.deliver(l.slow, tb.Context().Done())
	return l
}
