//go:build linux && (amd64 || arm64)

package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

// The scenarios in this file show where Duet differs from Linux.

var todo = context.Background()

func refusals() {
	c, _ := connect()
	namesCure := func(err error) bool {
		return errors.Is(err, errors.ErrUnsupported) && strings.Contains(err.Error(), "DUET_EXCEPT")
	}
	_, fileErr := c.File()
	_, listenerErr := must(net.Listen("tcp", ":80")).(*net.TCPListener).File()
	control(c, func(fd int) {
		_, dupErr := unix.Dup(fd)
		_, pollErr := unix.Poll([]unix.PollFd{{Fd: 0}, {Fd: int32(fd), Events: unix.POLLIN}}, 0)
		epollErr := unix.EpollCtl(must(unix.EpollCreate1(0)), unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN})
		rawErr := syscall.EpollCtl(must(unix.EpollCreate1(0)), unix.EPOLL_CTL_ADD, fd, &syscall.EpollEvent{Events: unix.EPOLLIN})
		for _, err := range []error{fileErr, listenerErr, dupErr, pollErr, epollErr, rawErr, unix.SetNonblock(fd, false)} {
			if !namesCure(err) {
				show("unclear", err)
			}
		}
		show("options", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, 1), unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_CORK, 1))
		show("urgent data", unix.Send(fd, []byte("x"), unix.MSG_OOB))
	})
	u := listenUDP("udp", ":53")
	control(u, func(fd int) {
		show("another interface", unix.SetsockoptInet4Addr(fd, unix.IPPROTO_IP, unix.IP_MULTICAST_IF, [4]byte{127, 0, 0, 1}),
			unix.Sendto(fd, nil, 0, &unix.SockaddrInet6{Addr: [16]byte{0xfe, 0x80, 15: 1}, Port: 9, ZoneId: 1}))
	})
	_, err := net.Listen("tcp", peer4+":81")
	show("the kernel's address", errors.Is(err, unix.EADDRNOTAVAIL), strings.Contains(err.Error(), "DUET_EXCEPT"))
}

func isKernels(c any) bool {
	_, err := c.(interface{ File() (*os.File, error) }).File()
	return err == nil
}

func except() {
	for _, port := range []string{"80", "90", "101", "103"} {
		show(port, isKernels(must(net.Listen("tcp", ":"+port))), isKernels(listenUDP("udp", ":"+port)))
	}
	listeners := []net.Listener{peerListener(peer4 + ":81"), peerListener(peer6 + ":81")}
	for _, ln := range listeners {
		show("dial", ln.Addr(), isKernels(must(net.Dial("tcp", ln.Addr().String()))))
	}
	peer := peerUDP(peer4 + ":1000")
	for _, local := range []string{":0", ":53"} {
		c := listenUDP("udp", local)
		sendTo(c, "x", peer4+":1000")
		_, from, err := peer.ReadFromUDPAddrPort(make([]byte, 1))
		check(err)
		sendTo(peer, "answer", from.String())
		show("datagram from "+local, from.Addr(), readText(c, 6))
	}
	c := listenUDP("udp", ":0")
	setInt(c, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO)
	_, err := c.WriteToUDPAddrPort(make([]byte, 2000), netip.MustParseAddrPort("198.18.0.0:1000")) // unlike the peer, it is not behind loopback
	show("too long for the kernel's path", errors.Is(err, unix.EMSGSIZE))
}

type remoteLog struct{}

func (remoteLog) Write(p []byte) (int, error) {
	return must(net.Dial("udp", peer4+":514")).Write(p)
}

// dialingLogger opens the stack from inside the logger, to which the stack then logs.
func dialingLogger() {
	server := peerUDP(peer4 + ":514")
	log.SetFlags(0)
	log.SetOutput(remoteLog{})
	log.Print("first")
	show("logged", readText(server, 5), readText(server, 4))
}

// lease shows the address that DHCP has supplied, for as long as the test leaves its input open.
func lease() {
	must(net.Listen("tcp", ":80"))
	must(io.Copy(io.Discard, os.Stdin))
	show("address", must(net.InterfaceAddrs())[1])
}

func interfaces() {
	show("addresses", must(net.InterfaceAddrs())[:4])
	own := must(net.Interfaces())[1]
	show("interface", own.Name, must(own.Addrs())[:3], must(net.InterfaceByIndex(own.Index)).Name, must(net.InterfaceByName(own.Name)).Flags)
}

func resolver() {
	server := peerUDP(peer4 + ":5353")
	askers := make(chan netip.Addr, 16)
	go func() {
		for b := make([]byte, 1500); ; {
			n, from, err := server.ReadFromUDPAddrPort(b)
			check(err)
			var m dnsmessage.Message
			check(m.Unpack(b[:n]))
			m.Response, m.RecursionAvailable = true, true
			if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
				m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: [4]byte{198, 18, 0, 1}}}}
			}
			askers <- from.Addr()
			must(server.WriteToUDPAddrPort(must(m.Pack()), from))
		}
	}()
	ln := peerListener(peer4 + ":80")
	defer ln.Close()
	show("dialled", must(net.Dial("tcp", "peer.test.:80")).RemoteAddr(), "asked by", <-askers)
}

func multicast() {
	group := &net.UDPAddr{IP: net.IP{239, 1, 2, 3}, Port: 5353}
	first, second := must(net.ListenMulticastUDP("udp4", nil, group)), must(net.ListenMulticastUDP("udp4", must(net.InterfaceByName("duet0")), group))
	peer := peerUDP(peer4 + ":1000")
	sendTo(first, "own", group.String()) // package net has turned looping off
	sendTo(peer, "one", group.String())
	show("both hear", readText(first, 3), readText(second, 3))
	check(first.Close())
	sendTo(peer, "two", group.String())
	show("the other stays a member", readText(second, 3))
}

// hostAddrs runs with DUET_ADDR=host, where the kernel has the second address. The test is its peer.
func hostAddrs() {
	_, err := net.InterfaceByName("duet0")
	show("duet0", err)
	c := must((&net.Dialer{LocalAddr: &net.TCPAddr{Port: 2000}}).Dial("tcp", peer4+":81"))
	show("dial", c.LocalAddr(), isKernels(c), readText(c, 5))
	ln := must(net.Listen("tcp", ":80"))
	must(peerDial("127.0.0.1:0", second4+":80").Write([]byte("local")))
	c = must(ln.Accept())
	show("a client on the host", isKernels(ln), isKernels(c), readText(c, 5))
	u := askForEverything(listenUDP("udp4", ":53"))
	sendTo(peerUDP("127.0.0.1:1000"), "local", second4+":53")
	showMessage("a datagram from the host", u, 100, 32)
	show("multicast", isKernels(must(net.ListenMulticastUDP("udp4", must(net.InterfaceByName("server0")), &net.UDPAddr{IP: net.IP{239, 1, 2, 3}, Port: 5353}))))
}

func many() {
	const perListener = 15000 // a dial has some 28,000 ports to choose from
	count := must(strconv.Atoi(os.Getenv("CONNECTIONS")))
	var listeners []net.Listener
	for i := range count/perListener + 1 {
		listeners = append(listeners, must(net.Listen("tcp", own4+":"+strconv.Itoa(1000+i))))
	}
	before := len(must(os.ReadDir("/proc/self/fd")))
	var conns []net.Conn
	for i := range count {
		ln := listeners[i/perListener]
		conns = append(conns, must(net.Dial("tcp", ln.Addr().String())), must(ln.Accept()))
	}
	show("sockets", len(conns), "new kernel descriptors", len(must(os.ReadDir("/proc/self/fd")))-before)
	show("closed", !slices.ContainsFunc(conns, func(c net.Conn) bool { return c.Close() != nil }))
}

// localOnly is what a health check does. It then tries the network.
func localOnly() {
	ln := must(net.Listen("tcp", "127.0.0.1:80"))
	show("loopback", must(net.Dial("tcp", "localhost:80")).RemoteAddr(), ln.Close(), len(must(net.InterfaceAddrs())) > 0)
	_, err := net.Listen("tcp", ":80")
	show("network", err)
}

// exit writes to the test without closing, and exits while another goroutine would take a closed listener for a failure.
func exit() {
	ln := must(net.Listen("tcp", ":80"))
	go func() {
		_, err := ln.Accept()
		log.Fatal(err)
	}()
	c := must(net.Dial("tcp", peer4+":81"))
	must(io.Copy(c, strings.NewReader(strings.Repeat("x", 300_000))))
	must(must(net.Dial("udp", peer6+":81")).Write([]byte("last")))
	os.Exit(7)
}
