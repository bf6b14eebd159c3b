package tcpip

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBindConflicts(t *testing.T) {
	s := listening(t)
	listen := func(addr netip.Addr, port uint16) error {
		_, err := s.Listen(netip.AddrPortFrom(addr, port), nil)
		return err
	}
	assert.ErrorIs(t, listen(ourAddr, 80), syscall.EADDRINUSE)
	assert.NoError(t, listen(ourAddr, 81))
	assert.ErrorIs(t, listen(netip.IPv4Unspecified(), 81), syscall.EADDRINUSE)
	l, err := s.Listen(wildcard(0), nil)
	require.NoError(t, err)
	assert.ErrorIs(t, listen(ourAddr, l.LocalAddr().Port()), syscall.EADDRINUSE)
	assert.ErrorIs(t, listen(peerAddr, 82), syscall.EADDRNOTAVAIL)
}

func TestEphemeralPortsAreRandomAndRunOut(t *testing.T) {
	s := newScript(t)
	ports, rises, last := map[uint16]bool{}, 0, uint16(0)
	for range ephemeralPorts {
		s.dial()
		require.True(t, s.port >= 32768 && s.port < 61000, s.port)
		ports[s.port] = true
		if s.port > last {
			rises++
		}
		last = s.port
	}
	assert.Len(t, ports, ephemeralPorts)
	assert.InEpsilon(t, ephemeralPorts/2, rises, 0.05)
	_, err := s.Dial(s.peer)
	assert.ErrorIs(t, err, syscall.EADDRNOTAVAIL)
	s.from(5001)
	s.dial()
}

// A program behind netd may have only one block of ports.
func TestANewUDPSocketAvoidsThePortsThatWereJustClosed(t *testing.T) {
	s := newScript(t)
	s.SetEphemeral([]PortBlock{{40000, 2 * restingPorts}})
	bind := func() *UDPSocket {
		u, err := s.BindUDP(netip.AddrPort{}, s.peer, new(inbox))
		require.NoError(t, err)
		return u
	}
	var ports []uint16
	for range 1000 {
		u := bind()
		require.NotContains(t, ports[max(len(ports)-restingPorts, 0):], u.LocalAddr().Port())
		ports = append(ports, u.LocalAddr().Port())
		u.Close()
	}
	for range 2 * restingPorts {
		bind() // the resting ports are used when no other is left
	}
}
