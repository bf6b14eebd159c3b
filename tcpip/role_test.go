package tcpip

import (
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

var (
	sharedAddr = netip.MustParseAddr("198.18.0.2")
	sharedMAC  = nic.MAC{2, 5: 9}
)

// A sharer is a stack on sharedAddr, and the frames that it has sent.
type sharer struct {
	*Stack
	frames    []nic.Frame
	datagrams [][]byte
}

func newSharer(role Role) *sharer {
	s := &sharer{Stack: New(Config{Addrs: []netip.Prefix{netip.PrefixFrom(sharedAddr, 24)}, Role: role, Seed: [32]byte{byte(role)}})}
	s.Attach(s, nic.Info{MAC: sharedMAC, MTU: 1500})
	return s
}

func (s *sharer) Stage(size int, _ nic.Offload) []byte {
	s.frames = append(s.frames, nic.Frame{Data: make([]byte, size)})
	return s.frames[len(s.frames)-1].Data
}

func (s *sharer) Refused(syscall.Errno) {}
func (s *sharer) Datagram(_ netip.AddrPort, payload []byte) {
	s.datagrams = append(s.datagrams, slices.Clone(payload))
}

func (s *sharer) take() (frames []nic.Frame) {
	s.Output()
	frames, s.frames = s.frames, nil
	return frames
}

func sharedPort(port uint16) netip.AddrPort { return netip.AddrPortFrom(sharedAddr, port) }

// dialFromClient returns a connection from port 40000 to port 80.
func dialFromClient(t *testing.T) (*sharer, *Conn) {
	s := newSharer(RoleClient)
	s.SetEphemeral([]PortBlock{{40000, 1}})
	c, err := s.Dial(sharedPort(80))
	require.NoError(t, err)
	return s, c
}

func TestOnlyTheHostAnnouncesASharedAddress(t *testing.T) {
	for role, want := range map[Role]int{RoleServer: 1, RoleClient: 0} {
		s := newSharer(role)
		s.Announce()
		require.Len(t, s.take(), want)
		require.False(t, s.UsesTCP(80))
	}
}

func TestASharedClientAsksForMorePorts(t *testing.T) {
	s := newSharer(RoleClient)
	_, err := s.Dial(sharedPort(80))
	require.ErrorIs(t, err, ErrNoPorts)
	_, err = s.BindUDP(sharedPort(0), netip.AddrPort{}, s)
	require.ErrorIs(t, err, ErrNoPorts)

	s.SetEphemeral([]PortBlock{{40000, 2}, {50000, 2}})
	var ports []uint16
	for range 4 {
		c, err := s.Dial(sharedPort(80))
		require.NoError(t, err)
		ports = append(ports, c.LocalAddr().Port())
	}
	require.ElementsMatch(t, []uint16{40000, 40001, 50000, 50001}, ports)
	_, err = s.Dial(sharedPort(80))
	require.ErrorIs(t, err, ErrNoPorts)
}

func TestASharedClientHandsBackWhatTheServerRefuses(t *testing.T) {
	client, c := dialFromClient(t)
	other, host, syn := newSharer(RoleClient), newSharer(RoleServer), client.take()
	other.Input(syn)
	back := other.take()
	require.Len(t, back, 1)
	require.Equal(t, slices.Concat(wire.HandBack[:], syn[0].Data[6:]), back[0].Data)

	host.Input(syn)
	client.Input(host.take())
	require.ErrorIs(t, c.Err(), syscall.ECONNREFUSED)
	require.False(t, client.UsesTCP(40000))
}

func TestASharedClientUsesAPortUntilItsLastConnectionEnds(t *testing.T) {
	client, dialled := dialFromClient(t)
	server := newSharer(RoleClient)
	exchange := func() {
		for range 4 {
			server.Input(client.take())
			client.Input(server.take())
		}
	}
	l, err := server.Listen(sharedPort(80), nil)
	require.NoError(t, err)
	exchange()
	accepted := l.Accept()
	require.True(t, server.Listens(80))
	l.Close()
	require.False(t, server.Listens(80))
	require.True(t, server.UsesTCP(80) && client.UsesTCP(40000))

	dialled.Close()
	exchange()
	accepted.Close()
	exchange()
	require.Equal(t, TimeWait, dialled.State())
	require.False(t, server.UsesTCP(80) || client.UsesTCP(40000))
	client.AbortAll()
	accepted.Abort()
	require.Zero(t, client.ports.users[40000])
	require.Zero(t, server.ports.users[80])
}

func TestFragmentsMakeADatagram(t *testing.T) {
	payload := slices.Repeat([]byte("0123456789"), 300)
	datagram := append(make(wire.UDP, wire.UDPLen), payload...)
	datagram.Put(9, 53, wire.PseudoSum(sharedAddr.Prev(), sharedAddr, wire.ProtoUDP, len(datagram)))
	wire.Finish(datagram, wire.UDPChecksumOffset)
	piece := func(from, to int) nic.Frame {
		ip := &layers.IPv4{Version: 4, Protocol: layers.IPProtocolUDP, SrcIP: sharedAddr.Prev().AsSlice(), DstIP: sharedAddr.AsSlice(), FragOffset: uint16(from / 8)}
		if to < len(datagram) {
			ip.Flags = layers.IPv4MoreFragments
		}
		buffer := gopacket.NewSerializeBuffer()
		require.NoError(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
			&layers.Ethernet{SrcMAC: []byte{2, 5: 1}, DstMAC: sharedMAC[:], EthernetType: layers.EthernetTypeIPv4}, ip, gopacket.Payload(datagram[from:to])))
		// What a device says of one fragment says nothing of the whole.
		return nic.Frame{Data: buffer.Bytes(), Checksum: nic.ChecksumGood}
	}
	first, middle, last, corrupt := piece(0, 1480), piece(1480, 3000), piece(3000, 3008), piece(1480, 3000)
	corrupt.Data[100]++
	for name, c := range map[string]struct {
		frames []nic.Frame
		want   [][]byte
	}{
		"in order":    {[]nic.Frame{first, middle, last}, [][]byte{payload}},
		"backwards":   {[]nic.Frame{last, last, middle, first}, [][]byte{payload}},
		"one missing": {[]nic.Frame{first, last}, nil},
		"overlapping": {[]nic.Frame{first, piece(8, 3000), middle, last}, nil},
		"corrupt":     {[]nic.Frame{first, corrupt, last}, nil},
	} {
		s := newSharer(RoleOwner)
		_, err := s.BindUDP(sharedPort(53), netip.AddrPort{}, s)
		require.NoError(t, err)
		s.Input(c.frames)
		require.Equal(t, c.want, s.datagrams, name)
		require.Empty(t, s.take(), name)
	}
}
