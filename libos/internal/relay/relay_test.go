package relay

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/libos/internal/shm"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip"
)

const testBudget = 64 << 20

// connect returns an accepted connection of k, and the kernel's socket at its other end.
func connect(t *testing.T, k *Link) (*Conn, net.Conn) {
	t.Helper()
	kernel, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	ln, err := k.Listen(kernel, "tcp")
	require.NoError(t, err)
	defer ln.Close()
	peer, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	c, err := ln.Accept()
	require.NoError(t, err)
	for _, end := range []net.Conn{c, peer} {
		t.Cleanup(func() { _ = end.Close() })
		require.NoError(t, end.SetDeadline(time.Now().Add(20*time.Second)))
	}
	return c.(*Conn), peer
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func TestACaptureShowsEachByteOnceBetweenAHandshakeAndFINs(t *testing.T) {
	k, recorder, data := New(testBudget, new(shm.Group)), capture.NewRecorder(capture.Options{}), noise(600_000)
	defer recorder.Close()
	defer k.Tap(recorder)()
	c, peer := connect(t, k)
	go func() {
		_, _ = peer.Write(data)
		_ = peer.(*net.TCPConn).CloseWrite()
	}()
	echoed := make(chan []byte)
	go func() {
		got, _ := io.ReadAll(peer)
		echoed <- got
	}()
	_, err := io.Copy(c, c)
	require.NoError(t, err)
	require.NoError(t, c.Close())
	require.True(t, bytes.Equal(data, <-echoed))

	streams, flags := map[uint16][]byte{}, map[uint16]wire.Flags{}
	batch, _ := recorder.Take()
	for packet, err := range capture.Packets(batch) {
		require.NoError(t, err)
		if frame := wire.Ethernet(packet.Data); frame.Type() == wire.TypeIPv4 {
			segment := wire.TCP(packet.Data[nic.HeaderLen+wire.IPv4Len:])
			port := segment.SrcPort()
			streams[port], flags[port] = append(streams[port], segment.Payload()...), flags[port]|segment.Flags()
		}
	}
	require.Equal(t, 2, len(streams))
	for port, stream := range streams {
		assert.True(t, bytes.Equal(data, stream), "%d bytes were captured", len(stream))
		assert.Equal(t, wire.SYN|wire.FIN, flags[port]&(wire.SYN|wire.FIN|wire.RST))
	}
}

// The stacks have no timers, so no mix of sizes and directions may leave one waiting for a timeout.
func TestAHopNeverStallsAndKeepsNothing(t *testing.T) {
	k, data, got := New(testBudget, new(shm.Group)), noise(3*pieceBytes), make([]byte, 3*pieceBytes)
	blob, random := tcpip.NewBlob(data), rand.New(rand.NewPCG(1, 2))
	for range 20 {
		c, _ := connect(t, k)
		for range 500 {
			size := 1 + random.IntN(len(data)>>random.IntN(16))
			src := []source{{bytes: data}, {blob: blob}}[random.IntN(2)].slice(len(data)-size, len(data))
			require.NoError(t, c.pair.carry(&c.hop, side(random.IntN(2)), got[:size], src))
			require.True(t, bytes.Equal(data[len(data)-size:], got[:size]))
			require.Zero(t, k.Stats().BufferBytes)
		}
		require.NoError(t, c.SetLinger(-random.IntN(2)))
		require.NoError(t, c.Close())
		for _, h := range c.pair.endpoints {
			stats := h.stack.Stats()
			require.Zero(t, stats.Conns+stats.Orphans+stats.TimeWait)
			require.Zero(t, stats.Retransmits)
			require.Zero(t, stats.Drops)
		}
	}
}

func TestCloseReadLetsLaterBytesThroughAsOnTheKernel(t *testing.T) {
	c, peer := connect(t, New(testBudget, new(shm.Group)))
	require.NoError(t, c.CloseRead())
	got := make([]byte, 1)
	_, err := c.Read(got)
	require.Equal(t, io.EOF, err)
	_, err = peer.Write([]byte("a"))
	require.NoError(t, err)
	time.Sleep(20 * time.Millisecond)
	if _, err = c.Read(got); err != io.EOF { //nolint:errorlint // never wrapped; other kernels discard the byte
		require.NoError(t, err)
		assert.Equal(t, "a", string(got))
	}
}
