//go:build linux && (amd64 || arm64)

package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"unsafe"

	"golang.org/x/net/ipv4"
	"golang.org/x/sys/unix"
)

func askForEverything(c *net.UDPConn) *net.UDPConn {
	control(c, func(fd int) { // an IPv4 socket refuses the second three
		for _, name := range []int{unix.IP_PKTINFO, unix.IP_RECVTOS, unix.IP_RECVTTL} {
			check(unix.SetsockoptInt(fd, unix.IPPROTO_IP, name, 1))
		}
		for _, name := range []int{unix.IPV6_RECVPKTINFO, unix.IPV6_RECVTCLASS, unix.IPV6_RECVHOPLIMIT} {
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, name, 1)
		}
	})
	return c
}

// showMessage receives a datagram. It prints the control messages without the interface's index, which differs.
func showMessage(what string, c *net.UDPConn, size, controlSize int) {
	b, oob := make([]byte, size), make([]byte, controlSize)
	n, oobn, flags, from, err := c.ReadMsgUDPAddrPort(b, oob)
	check(err)
	var messages []string
	for _, m := range must(unix.ParseSocketControlMessage(oob[:oobn])) {
		if m.Header.Level == unix.IPPROTO_IP && m.Header.Type == unix.IP_PKTINFO {
			clear(m.Data[:min(4, len(m.Data))])
		} else if m.Header.Level == unix.IPPROTO_IPV6 && m.Header.Type == unix.IPV6_PKTINFO {
			clear(m.Data[16:])
		}
		messages = append(messages, fmt.Sprintf("%d/%d=%x", m.Header.Level, m.Header.Type, m.Data))
	}
	show(what, n, string(b[:min(n, 8)]), oobn, flags&^unix.MSG_CMSG_CLOEXEC, from, messages)
}

func controlMessage(level, kind int32, data []byte) []byte {
	b := make([]byte, unix.CmsgSpace(len(data)))
	*(*unix.Cmsghdr)(unsafe.Pointer(&b[0])) = unix.Cmsghdr{Len: uint64(unix.CmsgLen(len(data))), Level: level, Type: kind}
	copy(b[unix.CmsgLen(0):], data)
	return b
}

func intMessage(level, kind int32, value uint32) []byte {
	return controlMessage(level, kind, binary.NativeEndian.AppendUint32(nil, value))
}

func sourceMessage(addr string) []byte {
	return unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: netip.MustParseAddr(addr).As4()})
}

func receive() {
	c, p4, p6 := askForEverything(listenUDP("udp", ":53")), peerUDP(peer4+":1000"), peerUDP(peer6+":1000")
	setInt(p4, unix.IPPROTO_IP, unix.IP_TOS, 0x2b)
	setInt(p4, unix.IPPROTO_IP, unix.IP_TTL, 7)
	setInt(p6, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, 0xb9)
	for _, room := range []int{256, 60, 40, 8} {
		sendTo(p4, "hello", second4+":53")
		showMessage("IPv4", c, 100, room)
	}
	sendTo(p6, "hello", own6+":53")
	showMessage("IPv6, cut short", c, 2, 256)
	sendTo(p4, "", own4+":53")
	showMessage("empty", c, 100, 0)
	setInt(p4, unix.IPPROTO_IP, unix.IP_TTL, -1) // Duet reports 64 for a datagram that came in fragments
	sendTo(p4, strings.Repeat("f", 5000), own4+":53")
	showMessage("fragments", c, 9000, 256)

	sendTo(p4, "peek", own4+":53")
	b := make([]byte, 2)
	whenReadable(c, func(fd int) error {
		n, from, err := unix.Recvfrom(fd, b, unix.MSG_PEEK|unix.MSG_TRUNC)
		if err == nil {
			show("peek", n, string(b), addrOf(from), pair(unix.IoctlGetInt(fd, unix.SIOCINQ)))
		}
		return err
	})
	showMessage("after peek", c, 100, 0)

	only4 := askForEverything(listenUDP("udp4", ":54"))
	sendTo(p4, "hello", own4+":54")
	showMessage("IPv4 socket", only4, 100, 256)
}

func send() {
	c, p4, p6 := listenUDP("udp", ":53"), askForEverything(peerUDP(peer4+":1000")), askForEverything(peerUDP(peer6+":1000"))
	try := func(what string, peer *net.UDPConn, size int, messages ...[]byte) {
		var oob []byte
		for _, m := range messages {
			oob = append(oob, m...)
		}
		n, _, err := c.WriteMsgUDPAddrPort(make([]byte, size), oob, peer.LocalAddr().(*net.UDPAddr).AddrPort())
		if show(what, max(n, 0), err); err == nil {
			showMessage(what, peer, 9000, 256)
		}
	}
	from4 := sourceMessage(own4) // Linux would choose the peer's own address
	from6 := unix.PktInfo6(&unix.Inet6Pktinfo{Addr: netip.MustParseAddr("2001:2::2").As16()})
	tos, class := intMessage(unix.IPPROTO_IP, unix.IP_TOS, 2), intMessage(unix.IPPROTO_IPV6, unix.IPV6_TCLASS, 0x29)
	try("second address", p4, 1, sourceMessage(second4), tos, class)
	try("mapped source", p4, 1, unix.PktInfo6(&unix.Inet6Pktinfo{Addr: netip.MustParseAddr(second4).As16()}))
	try("foreign source", p4, 1, sourceMessage("198.19.0.1"))
	try("TTL", p4, 1, from4, intMessage(unix.IPPROTO_IP, unix.IP_TTL, 5), controlMessage(unix.IPPROTO_IP, unix.IP_TOS, []byte{1}))
	try("unknown message", p4, 1, intMessage(unix.IPPROTO_IP, 99, 1))
	try("IPv6", p6, 1, from6, tos, class, intMessage(unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT, 6))
	setInt(c, unix.IPPROTO_IP, unix.IP_TOS, 0x12)
	try("fragments", p4, 5000, from4)
	try("too long", p4, 65508, from4)
	for _, mode := range []int{unix.IP_PMTUDISC_DONT, unix.IP_PMTUDISC_DO, unix.IP_PMTUDISC_PROBE} {
		setInt(c, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, mode)
		try("a full packet", p4, 1472, from4)
		try("a byte more", p4, 1473, from4)
	}
	setInt(c, unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG, 1)
	try("a full packet", p6, 1452, from6)
	try("a byte more", p6, 1453, from6)
	try("segments", p4, 2500, from4, tos, controlMessage(unix.IPPROTO_UDP, unix.UDP_SEGMENT, binary.NativeEndian.AppendUint16(nil, 1000)))
	showMessage("second segment", p4, 9000, 256)
	showMessage("third segment", p4, 9000, 256)

	connected := must(net.DialUDP("udp", &net.UDPAddr{IP: net.ParseIP(second4), Port: 54}, p4.LocalAddr().(*net.UDPAddr)))
	must((&net.Buffers{[]byte("one "), []byte("gram")}).WriteTo(connected))
	showMessage("Buffers", p4, 100, 0)

	setInt(c, unix.SOL_SOCKET, unix.SO_BROADCAST, 0)
	_, _, err := c.WriteMsgUDPAddrPort([]byte("x"), from4, netip.MustParseAddrPort("255.255.255.255:9"))
	show("broadcast", errors.Is(err, unix.EACCES))
}

func batches() {
	const count = 5
	c, peer := ipv4.NewPacketConn(listenUDP("udp4", own4+":53")), peerUDP(peer4+":1000")
	check(c.SetControlMessage(ipv4.FlagDst, true))
	for i := range count {
		sendTo(peer, fmt.Sprint("gram", i), own4+":53")
	}
	messages := make([]ipv4.Message, count)
	for i := range messages {
		messages[i] = ipv4.Message{Buffers: [][]byte{make([]byte, 2), make([]byte, 3)}, OOB: ipv4.NewControlMessage(ipv4.FlagDst)}
	}
	for got := 0; got < count; {
		got += must(c.ReadBatch(messages[got:], 0))
	}
	for i, m := range messages {
		var cm ipv4.ControlMessage
		check(cm.Parse(m.OOB[:m.NN]))
		show("received", m.N, string(m.Buffers[1]), m.Addr, cm.Dst)
		messages[i].OOB = nil
	}
	messages[count-1].Addr = &net.UDPAddr{IP: net.ParseIP(peer4)} // port zero fails, and ends the batch
	show("sent", pair(c.WriteBatch(messages, 0)))
	for range count - 1 {
		showMessage("answer", peer, 100, 0)
	}
}

func loopback() {
	ln := must((&net.ListenConfig{KeepAlive: -1}).Listen(todo, "tcp", ":80"))
	for _, host := range []string{"127.0.0.1", "127.0.1.1", "[::1]"} {
		must(must(net.Dial("tcp", host+":80")).Write([]byte("hi")))
		c := must(ln.Accept()).(*net.TCPConn)
		control(c, func(fd int) {
			show("accepted", c.LocalAddr(), readText(c, 2), must(unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)))
		})
	}
	c, client := askForEverything(listenUDP("udp", ":53")), askForEverything(listenUDP("udp", "127.0.0.1:1000"))
	setInt(client, unix.IPPROTO_IP, unix.IP_TOS, 2)
	sendTo(client, "ask", "127.0.1.1:53")
	showMessage("question", c, 100, 256)
	oob := append(sourceMessage("127.0.1.1"), intMessage(unix.IPPROTO_IP, unix.IP_TOS, 1)...)
	_, _, err := c.WriteMsgUDPAddrPort([]byte("answer"), oob, netip.MustParseAddrPort("127.0.0.1:1000"))
	check(err)
	showMessage("answer", client, 100, 256)
}
