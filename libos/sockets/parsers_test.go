//go:build linux && (amd64 || arm64)

package sockets

import (
	"net/netip"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// The calls themselves are compared with Linux's in test/sockets.

func TestExceptions(t *testing.T) {
	e, err := parseExceptions(" :80,8000-8100 :9-10 ::1 10.0.0.0/8,,2001:db8::1\r")
	require.NoError(t, err)
	for port, want := range map[uint16]bool{80: true, 81: false, 10: true, 1: false, 8000: true, 8100: true, 8101: false} {
		assert.Equal(t, want, e.hasPort(port), port)
	}
	for addr, want := range map[string]bool{"10.9.8.7": true, "::1": true, "11.0.0.0": false, "2001:db8::1": true, "2001:db8::2": false} {
		assert.Equal(t, want, e.hasDestination(netip.MustParseAddr(addr)), addr)
	}
	for _, bad := range []string{"http", "65536", ":", "9-1", "-1", "10.0.0.1:80", "10.0.0.0/33", "fe80::1%eth0", "::ffff:10.0.0.1"} {
		_, err := parseExceptions("80," + bad)
		assert.ErrorContains(t, err, `DUET_EXCEPT: "`+bad+`"`)
	}
}

func FuzzExceptions(f *testing.F) {
	f.Add("80,1-2,10.0.0.0/8 ::1")
	f.Fuzz(func(t *testing.T, text string) {
		e, _ := parseExceptions(text)
		for _, r := range e.ports {
			assert.True(t, e.hasPort(r.first) && e.hasPort(r.last))
		}
		for _, p := range e.destinations {
			assert.True(t, e.hasDestination(p.Addr()))
		}
	})
}

func FuzzControlMessages(f *testing.F) {
	f.Add(unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: [4]byte{198, 18, 0, 2}}), false)
	f.Add(unix.PktInfo6(&unix.Inet6Pktinfo{}), true)
	f.Fuzz(func(t *testing.T, control []byte, ipv6 bool) {
		out := outgoing{to: netip.MustParseAddrPort("198.18.0.1:1")}
		if ipv6 {
			out.to = netip.MustParseAddrPort("[2001:2::1]:1")
		}
		if out.applyControl(control) == 0 && out.Source.IsValid() {
			assert.Equal(t, ipv6, out.Source.Is6())
		}
		assert.False(t, parseEnvelope(control).To.Is4In6())
	})
}

func FuzzSockaddr(f *testing.F) {
	f.Add([]byte{syscall.AF_INET, 0, 0, 80, 198, 18, 0, 1, 15: 0}, false)
	f.Add([]byte{syscall.AF_INET6, 0, 0, 80, 8: 0xfe, 0x80, 27: 0}, true)
	f.Fuzz(func(t *testing.T, b []byte, ipv6 bool) {
		s := &socket{ipv6: ipv6}
		addr, errno := s.parseSockaddr(b)
		if errno != 0 {
			return
		}
		var written [unix.SizeofSockaddrAny]byte
		size := uint32(len(written))
		s.putSockaddr(unsafe.Pointer(&written), &size, addr)
		again, _ := s.parseSockaddr(written[:size])
		assert.Equal(t, addr, again)
	})
}

func FuzzOptions(f *testing.F) {
	f.Add(unix.IPPROTO_IP, unix.IP_TTL, []byte{9}, true)
	f.Add(unix.IPPROTO_IP, unix.MCAST_JOIN_GROUP, make([]byte, sizeofGroupRequest), false)
	f.Fuzz(func(t *testing.T, level, name int, value []byte, stream bool) {
		s := &socket{ipv6: true, stream: stream, options: defaultOptions, binding: new(binding)}
		if s.setOption(optionName{level, name}, value) != 0 {
			assert.Equal(t, defaultOptions, s.options)
		}
		size := uint32(len(value))
		_ = s.getOption(optionName{level, name}, unsafe.Pointer(unsafe.SliceData(append([]byte{}, value...))), &size)
		assert.LessOrEqual(t, int(size), len(value))
	})
}
