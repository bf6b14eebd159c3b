//go:build linux && (amd64 || arm64)

package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func stream() {
	ln := must(net.Listen("tcp", ":80")).(*net.TCPListener)
	peer := peerDial(peer4+":1000", own4+":80")
	c := must(ln.AcceptTCP())
	show("ends", ln.Addr(), c.LocalAddr(), c.RemoteAddr(), pair(c.MultipathTCP()))
	a, b := make([]byte, 3), make([]byte, 4)
	control(c, func(fd int) {
		show("names", addrOf(must(unix.Getsockname(fd))), addrOf(must(unix.Getpeername(fd))))
		_, _, err := unix.Recvfrom(fd, a, unix.MSG_PEEK|unix.MSG_DONTWAIT)
		show("peek at nothing", err, pair(unix.Read(fd, nil)))
	})
	must(peer.Write([]byte("0123456789")))
	whenReadable(c, func(fd int) error {
		n, _, flags, from, err := unix.RecvmsgBuffers(fd, [][]byte{a, nil, b}, nil, unix.MSG_PEEK)
		if err == nil {
			show("peek", n, flags, from, string(a), string(b), pair(unix.IoctlGetInt(fd, unix.SIOCINQ)))
		}
		return err
	})
	control(c, func(fd int) {
		show("readv", pair(unix.Readv(fd, [][]byte{b, a})), string(b), string(a))
		show("read", pair(unix.Read(fd, b)), string(b))
		show("write", pair(unix.Write(fd, []byte("ab"))), pair(unix.Writev(fd, [][]byte{[]byte("cd"), nil, []byte("e")})))
		show("sendmsg", pair(unix.SendmsgN(fd, []byte("fg"), nil, nil, unix.MSG_NOSIGNAL)), unix.Send(fd, []byte("h"), 0))
		show("bad shutdown", unix.Shutdown(fd, 7), "seek", pair(unix.Seek(fd, 0, 0)), "listen", unix.Listen(fd, 1))
		var stat unix.Stat_t
		show("fstat", unix.Fstat(fd, &stat), stat.Mode, pair(unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)))
		info := must(unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO))
		show("info", info.State, info.Snd_mss, info.Rtt > 0, info.Snd_cwnd > 0, info.Rto > 0)
		show("shutdown", unix.Shutdown(fd, unix.SHUT_WR), pair(unix.Write(fd, b)))
	})
	show("peer got", string(must(io.ReadAll(peer))))
	check(c.SetReadDeadline(time.Now().Add(10 * time.Millisecond)))
	_, err := c.Read(b)
	show("deadline", err, must(c.SyscallConn()).Read(func(uintptr) bool { return false }))
	check(c.SetReadDeadline(time.Time{}))
	time.AfterFunc(10*time.Millisecond, func() { _ = c.Close() })
	_, err = c.Read(b)
	show("closed", err, c.SetDeadline(time.Time{}))

	check(ln.SetDeadline(time.Now().Add(10 * time.Millisecond)))
	_, err = ln.Accept()
	show("accept", err)

	c, peer = connect()
	check(peer.SetLinger(0))
	check(peer.Close())
	_, err = c.Read(b)
	_, writeErr := c.Write(b)
	show("reset", err, writeErr)

	c, peer = connect()
	check(c.SetLinger(0))
	check(c.Close())
	_, err = peer.Read(b)
	show("linger", err)
}

func options() {
	c, _ := connect()
	u := listenUDP("udp", ":53")
	type option struct{ level, name, value int }
	try := func(fd int, options ...option) {
		for _, o := range options {
			before := pair(unix.GetsockoptInt(fd, o.level, o.name))
			if o.level == unix.SOL_SOCKET && (o.name == unix.SO_RCVBUF || o.name == unix.SO_SNDBUF) {
				before = "" // the defaults differ
			}
			show(fmt.Sprint(o), before, unix.SetsockoptInt(fd, o.level, o.name, o.value), pair(unix.GetsockoptInt(fd, o.level, o.name)))
		}
	}
	const socket, ip, ip6, tcp, udp = unix.SOL_SOCKET, unix.IPPROTO_IP, unix.IPPROTO_IPV6, unix.IPPROTO_TCP, unix.IPPROTO_UDP
	common := []option{
		{socket, unix.SO_TYPE, 1}, {socket, unix.SO_DOMAIN, 1}, {socket, unix.SO_ERROR, 1}, {socket, unix.SO_ACCEPTCONN, 1},
		{socket, unix.SO_RCVBUF, 50000}, {socket, unix.SO_SNDBUF, 60000}, {socket, unix.SO_BROADCAST, 5}, {socket, 999, 1},
		{ip, unix.IP_TOS, 0x2b}, {ip, unix.IP_TTL, 300}, {ip, unix.IP_TTL, 9}, {ip, unix.IP_TTL, -1}, {ip, 999, 1}, {ip6, unix.IPV6_V6ONLY, 1},
	}
	control(c, func(fd int) {
		try(fd, common...)
		try(fd, option{socket, unix.SO_KEEPALIVE, 0}, option{tcp, unix.TCP_NODELAY, 0}, option{tcp, unix.TCP_KEEPIDLE, 0}, option{tcp, unix.TCP_KEEPIDLE, 30},
			option{tcp, unix.TCP_KEEPINTVL, 4}, option{tcp, unix.TCP_KEEPCNT, 128}, option{tcp, unix.TCP_KEEPCNT, 3},
			option{tcp, unix.TCP_USER_TIMEOUT, -1}, option{tcp, unix.TCP_USER_TIMEOUT, 20000}, option{tcp, 999, 1})
		show("linger", must(unix.GetsockoptLinger(fd, socket, unix.SO_LINGER)), c.SetLinger(3), must(unix.GetsockoptLinger(fd, socket, unix.SO_LINGER)))
		show("timeout", must(unix.GetsockoptTimeval(fd, socket, unix.SO_RCVTIMEO)), unix.SetsockoptString(fd, tcp, unix.TCP_CONGESTION, "none"))
		show("short", unix.SetsockoptByte(fd, tcp, unix.TCP_NODELAY, 1))
	})
	control(u, func(fd int) {
		try(fd, common...)
		try(fd, option{ip, unix.IP_PKTINFO, 1}, option{ip, unix.IP_RECVTOS, 1}, option{ip, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE}, option{ip, unix.IP_MTU_DISCOVER, 9},
			option{ip6, unix.IPV6_RECVPKTINFO, 1}, option{ip6, unix.IPV6_TCLASS, 0x2b}, option{ip6, unix.IPV6_TCLASS, 256}, option{ip6, unix.IPV6_DONTFRAG, 1},
			option{ip, unix.IP_MULTICAST_TTL, 3}, option{ip, unix.IP_MULTICAST_LOOP, 0}, option{udp, unix.UDP_SEGMENT, 1200}, option{tcp, unix.TCP_NODELAY, 1})
		_, err := unix.Getpeername(fd)
		show("unconnected", err, pair(unix.Write(fd, []byte("x"))), unix.Shutdown(fd, 9), unix.Listen(fd, 1))
	})
}

func dial() {
	ln4, ln6 := peerListener(peer4+":80"), peerListener(peer6+":80")
	d := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(second4), Port: 2000}, KeepAlive: -1, Control: setting(unix.IPPROTO_IP, unix.IP_TOS, 0x28)}
	c := must(d.Dial("tcp", peer4+":80")).(*net.TCPConn)
	show("chosen source", c.LocalAddr(), c.RemoteAddr(), must(ln4.Accept()).RemoteAddr())
	control(c, func(fd int) {
		show("options", must(unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)), must(unix.GetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_TOS)))
	})
	d = net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP("2001:2::2")}}
	d.SetMultipathTCP(true)
	from := must(d.Dial("tcp", peer6+":80")).LocalAddr().(*net.TCPAddr)
	show("IPv6", from.IP, from.String() == must(ln6.Accept()).RemoteAddr().String())

	_, err := net.Dial("tcp", peer4+":81")
	show("refused", err)
	_, err = net.Dial("tcp", "198.19.0.1:81")
	show("no route", err)
	_, err = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IP{198, 18, 0, 99}}}).Dial("tcp", peer4+":80")
	show("foreign source", errors.Is(err, unix.EADDRNOTAVAIL))
	_, err = (&net.Dialer{Control: setting(unix.IPPROTO_TCP, 999, 1)}).Dial("tcp", peer4+":80")
	show("Control fails", err)

	own := must(net.Listen("tcp", ":82"))
	for _, host := range []string{own4, "0.0.0.0", ""} {
		must(must(net.Dial("tcp", host+":82")).Write([]byte("hi")))
		show("to itself", host, readText(must(own.Accept()), 2))
	}

	u := must(net.Dial("udp", peer4+":81"))
	must(u.Write([]byte("x")))
	_, err = u.Read(make([]byte, 1))
	show("UDP refused", err, u.RemoteAddr())
}

func reuse() {
	config := net.ListenConfig{Control: setting(unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)}
	first := must(config.Listen(context.Background(), "tcp", ":80"))
	_, err := net.Listen("tcp", ":80")
	show("without the option", err)
	second := must(config.Listen(context.Background(), "tcp", ":80"))
	time.AfterFunc(10*time.Millisecond, func() { _ = first.Close() })
	_, err = first.Accept()
	show("first", err)
	peerDial(peer4+":1000", own4+":80")
	show("second", must(second.Accept()).RemoteAddr())
	check(second.Close())
	_, err = net.Listen("tcp", ":80")
	show("afterwards", err)

	const senders = 40
	heard := make(chan int)
	for i := range 2 {
		c := must(config.ListenPacket(context.Background(), "udp", ":53"))
		go func() {
			for {
				_, _, err := c.ReadFrom(make([]byte, 1))
				check(err)
				heard <- i
			}
		}()
	}
	var counts [2]int
	for range senders {
		sendTo(peerUDP(peer4+":0"), "x", own4+":53")
		counts[<-heard]++
	}
	show("both sockets hear", counts[0] > 0, counts[1] > 0)
}

// copies sends more than the queues hold, so that writes are cut short.
func copies() {
	content := make([]byte, 3<<20)
	must(rand.NewChaCha8([32]byte{}).Read(content))
	file := must(os.CreateTemp("", "calls"))
	check(os.Remove(file.Name()))
	must(file.Write(content))
	transfer := func(what string, send func(c *net.TCPConn) (int64, error)) {
		c, peer := connect()
		check(c.SetWriteBuffer(20000))
		done := make(chan string)
		go func() { done <- fmt.Sprintf("%.8x", sha256.Sum256(must(io.ReadAll(peer)))) }()
		n, err := send(c)
		check(c.Close())
		show(what, n, err, <-done, must(file.Seek(0, io.SeekCurrent)))
	}
	must(file.Seek(5, io.SeekStart))
	transfer("part of a file", func(c *net.TCPConn) (int64, error) { return io.CopyN(c, file, 1<<20+1) })
	transfer("the rest", func(c *net.TCPConn) (int64, error) { return io.Copy(c, file) })
	transfer("sendfile", func(c *net.TCPConn) (offset int64, err error) {
		offset = 7
		control(c, func(fd int) { _, err = unix.Sendfile(fd, int(file.Fd()), &offset, 100) })
		return offset, err
	})
	feed := func(w io.WriteCloser) {
		must(w.Write(content))
		check(w.Close())
	}
	transfer("a pipe", func(c *net.TCPConn) (int64, error) {
		r, w, err := os.Pipe()
		check(err)
		go feed(w)
		return c.ReadFrom(r)
	})
	for _, fromPeer := range []bool{false, true} {
		transfer("a connection", func(c *net.TCPConn) (int64, error) {
			r, w := connect()
			if fromPeer {
				r, w = w, r
			}
			go feed(w)
			return io.Copy(c, r)
		})
	}
	r, w := connect()
	go feed(w)
	show("to a file", pair(io.Copy(file, r)))

	const writers, records, half = 4, 20, 30000
	c, peer := connect()
	var group sync.WaitGroup
	for i := range writers {
		group.Go(func() {
			for range records {
				must((&net.Buffers{bytes.Repeat([]byte{byte(i)}, half), bytes.Repeat([]byte{byte(i)}, half)}).WriteTo(c))
			}
		})
	}
	whole := 0
	for range writers * records {
		if record := []byte(readText(peer, 2*half)); bytes.Count(record, record[:1]) == len(record) {
			whole++
		}
	}
	group.Wait()
	show("whole records", whole)
}

func userTimeout() {
	c, peer := connect()
	setInt(c, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 300)
	_, err := c.Write(make([]byte, 64<<20))
	show("the peer does not read", err)
	runtime.KeepAlive(peer)
}

// stackBuffers reads and writes arrays on stacks that are about to grow, while the collector shrinks others.
func stackBuffers() {
	c, peer := connect()
	go func() { _, _ = io.Copy(peer, peer) }()
	var descend func(depth int) bool
	descend = func(depth int) bool {
		if depth > 0 {
			return descend(depth - 1)
		}
		var out, in [600]byte
		for i := range out {
			out[i] = byte(rand.Uint32())
		}
		must(c.Write(out[:300]))
		control(c, func(fd int) { must(unix.Write(fd, out[300:])) })
		for n := must(c.Read(in[:300])); n < len(in); {
			var fd int
			control(c, func(raw int) { fd = raw })
			got, _ := unix.Read(fd, in[n:])
			n += max(got, 0)
			runtime.Gosched()
		}
		return in == out
	}
	intact := 0
	for depth := range 100 {
		done := make(chan bool)
		go func() { done <- descend(depth) }()
		if runtime.GC(); <-done {
			intact++
		}
	}
	show("intact", intact)
}

func allocations() {
	null := must(os.OpenFile(os.DevNull, os.O_RDWR, 0))
	c, peer := connect()
	u, other := listenUDP("udp", ":53"), peerUDP(peer4+":1000")
	setInt(u, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
	to := other.LocalAddr().(*net.UDPAddr).AddrPort()
	show("allocations", testing.AllocsPerRun(200, func() {
		var b [64]byte
		var oob [64]byte
		must(null.Write(b[:]))
		check(c.SetDeadline(time.Time{}))
		must(c.Write(b[:]))
		must(peer.Write(b[:must(peer.Read(b[:]))]))
		must(c.Read(b[:]))
		must(u.WriteToUDPAddrPort(b[:], to))
		_, from, err := other.ReadFromUDPAddrPort(b[:])
		check(err)
		must(other.WriteToUDPAddrPort(b[:], from))
		_, _, _, _, err = u.ReadMsgUDPAddrPort(b[:], oob[:])
		check(err)
	}))
}

// goroutines looks for leaked goroutines, as tests do.
func goroutines() {
	must(net.Listen("tcp", ":80"))
	listenUDP("udp", ":53")
	connect()
	go func() { select {} }()
	// A goroutine that is on its way out may be seen at any one moment.
	var stacks []byte
	for tries := 0; tries < 1000 && bytes.Count(stacks, []byte("\n\ngoroutine ")) != 1; tries++ {
		time.Sleep(10 * time.Millisecond)
		stacks = make([]byte, 1<<20)
		stacks = stacks[:runtime.Stack(stacks, true)]
	}
	count := bytes.Count(stacks, []byte("\n\ngoroutine ")) + 1
	if show("goroutines", count); count != 2 {
		show("stacks", string(stacks))
	}
}
