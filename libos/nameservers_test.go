package libos_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/internal/loopback"
	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring"
	"github.com/duet/duet/nic/wire"
)

// answer knows a few names under test. It gives big.test only over TCP.
func answer(question []byte, code dnsmessage.RCode, stream bool) []byte {
	var m dnsmessage.Message
	if m.Unpack(question) != nil || len(m.Questions) != 1 {
		return nil
	}
	q := m.Questions[0]
	m.Response, m.RecursionAvailable, m.RCode, m.Additionals = true, true, code, nil
	add := func(host string) {
		header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
		switch addr := netip.MustParseAddr(host); {
		case q.Type == dnsmessage.TypeA && addr.Is4():
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: addr.As4()}})
		case q.Type == dnsmessage.TypeAAAA && addr.Is6():
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AAAAResource{AAAA: addr.As16()}})
		}
	}
	switch name := q.Name.String(); {
	case code != dnsmessage.RCodeSuccess:
	case name == "big.test." && !stream:
		m.Truncated = true
	case name == "db.test." || name == "big.test.":
		add(tp.ServerHost)
	case name == "db.a.test.":
		add(tp.ServerHost)
	case name == "db.b.test.":
		add(serverAddr6)
	case name == "sidecar.test.":
		add("127.0.0.1")
	default:
		m.RCode = dnsmessage.RCodeNameError
	}
	reply, _ := m.Pack()
	return reply
}

// serveDNS answers with code at address, and counts the datagrams.
func serveDNS(t *testing.T, st *libos.Stack, address string, code dnsmessage.RCode) *atomic.Int32 {
	udp, asked := listenUDP(t, st, address), new(atomic.Int32)
	go func() {
		for buffer := make([]byte, 1500); ; {
			n, from, err := udp.ReadFrom(buffer)
			if err != nil {
				return
			}
			asked.Add(1)
			_, _ = udp.WriteTo(answer(buffer[:n], code, false), from)
		}
	}()
	ln, err := st.Listen("tcp", address)
	require.NoError(t, err)
	go func() {
		for c, err := ln.Accept(); err == nil; c, err = ln.Accept() {
			var length uint16
			_ = binary.Read(c, binary.BigEndian, &length)
			question, _ := io.ReadAll(io.LimitReader(c, int64(length)))
			reply := answer(question, code, true)
			_, _ = c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
			_ = c.Close()
		}
	}()
	return asked
}

func pairWithDNS(t *testing.T, servers string) tp.Pair {
	server, client := ring.Pair(tp.MTU, 1)
	return tp.Pair{
		Server: tp.OpenOn(t, server, tp.ServerHost), Host: tp.ServerHost,
		Client: tp.Open(t, libos.Config{Device: client, Addr: tp.ClientHost + "/24", DNS: servers}),
	}
}

func TestNamesResolveThroughTheStack(t *testing.T) {
	t.Parallel()
	p := pairWithDNS(t, tp.ServerHost)
	serveDNS(t, p.Server, p.Host+":53", dnsmessage.RCodeSuccess)
	_, err := p.Server.Listen("tcp", p.Host+":http")
	require.NoError(t, err)
	for _, address := range []string{"db.test.:80", "big.test.:http"} {
		assert.Equal(t, p.Host+":80", p.Dial(t, "tcp", address).RemoteAddr().String())
	}

	_, err = p.Client.DialContext(tp.Context(t), "tcp", "absent.test.:80")
	lookup, ok := errors.AsType[*net.DNSError](err)
	require.True(t, ok, err)
	assert.True(t, lookup.IsNotFound)
	assert.Equal(t, p.Host+":53", lookup.Server)

	ln, err := p.Client.Listen("tcp", "sidecar.test.:0")
	require.NoError(t, err)
	assert.IsType(t, (*loopback.Listener)(nil), ln)
}

func TestOneLookupTriesEveryServer(t *testing.T) {
	t.Parallel()
	const silent, closed, failing, unroutable, good = "198.18.0.2:1", "198.18.0.2:2", "198.18.0.2:3", "198.19.0.1", "198.18.0.2:5"
	p := pairWithDNS(t, strings.Join([]string{silent, closed, failing, unroutable, good}, ", "))
	listenUDP(t, p.Server, silent)
	failures := serveDNS(t, p.Server, failing, dnsmessage.RCodeServerFailure)
	serveDNS(t, p.Server, good, dnsmessage.RCodeSuccess)
	lookUp := func(name string) {
		addrs, err := p.Client.Resolver().LookupIP(tp.Context(t), "ip4", name)
		require.NoError(t, err)
		assert.Equal(t, "["+p.Host+"]", fmt.Sprint(addrs))
	}
	lookUp("db.test.")
	asked := failures.Load()
	lookUp("big.test.")
	assert.Equal(t, asked, failures.Load(), "the server that answered is asked first")
}

func TestNameServerOnLoopback(t *testing.T) {
	t.Parallel()
	address := "127.0.0.1:" + tp.FreePort(t)
	onRing := pairWithDNS(t, address)
	serveDNS(t, onRing.Server, address, dnsmessage.RCodeSuccess)
	for _, st := range []*libos.Stack{
		onRing.Client, tp.Open(t, libos.Config{Link: "local", DNS: address}), tp.Open(t, libos.Config{Link: "kernel", DNS: address}),
	} {
		addrs, err := st.Resolver().LookupHost(tp.Context(t), "big.test.")
		require.NoError(t, err)
		assert.Equal(t, []string{tp.ServerHost}, addrs)
	}
}

// advertise sends an advertisement of 2001:2::/64 that names its router as the name server.
func advertise(t *testing.T, link nic.Link, router netip.Addr) {
	header := []byte{byte(wire.RouterAdvertisement), 6: 0xff, 15: 0}
	prefix := []byte{3, 4, 64, 0xc0, 6: 0xff, 10: 0xff, 16: 0x20, 1, 0, 2, 31: 0}
	server := append([]byte{25, 3, 6: 0xff, 0}, router.AsSlice()...)
	packet := wire.IPv6(slices.Concat(make([]byte, wire.IPv6Len), header, prefix, server))
	packet.Put(router, wire.AllNodes, wire.ProtoICMPv6, len(packet))
	packet.SetHopLimit(wire.NDHopLimit)
	wire.ICMP(packet.Payload()).SetChecksum6(router, wire.AllNodes)
	queue := link.Queues()[0]
	frame := wire.Ethernet(queue.Stage(nic.HeaderLen+len(packet), nic.Offload{}))
	frame.Put(wire.GroupMAC(wire.AllNodes), link.Info().MAC, wire.TypeIPv6)
	copy(frame.Payload(), packet)
	_, err := queue.Flush()
	require.NoError(t, err)
}

func TestNameServerFromAnAdvertisementAlone(t *testing.T) {
	t.Parallel()
	far, near := ring.Pair(tp.MTU, 1)
	advertise(t, far, netip.MustParseAddr("fe80::53"))
	serveDNS(t, tp.Open(t, libos.Config{Device: far, Addr: "fe80::53/64"}), ":53", dnsmessage.RCodeSuccess)
	client := tp.Open(t, libos.Config{Device: near, Addr: "slaac", Queues: 2})
	for _, name := range []string{"db.test.", "big.test."} {
		addrs, err := client.Resolver().LookupHost(tp.Context(t), name)
		require.NoError(t, err)
		assert.Equal(t, []string{tp.ServerHost}, addrs)
	}
}

func TestALookupThatEveryServerFailsEndsWithTheirAnswer(t *testing.T) {
	t.Parallel()
	const closed, failing = "198.18.0.2:1", "198.18.0.2:2"
	p := pairWithDNS(t, closed+","+failing)
	serveDNS(t, p.Server, failing, dnsmessage.RCodeServerFailure)
	_, err := p.Client.Resolver().LookupHost(tp.Context(t), "db.test.")
	assert.ErrorContains(t, err, "server misbehaving")
}
