package xdp

import (
	"fmt"
	"os"
	"time"

	"github.com/cilium/ebpf"
	bpflink "github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/wire"
)

// capturedRingSize has room for 5,000 SYNs, or 15 packets of the greatest size. It is
// four times that on the tc hook, where the streams that pass through the kernel come in super-frames.
func capturedRingSize(h hook) int {
	if h == tcHook {
		return 4 << 20
	}
	return 1 << 20
}

// A capture is the kernel's half of the path through the firewall. An sk_lookup program steers the
// stack's packets that the rules have accepted to sink sockets. Their filters copy each packet to
// a ring and then drop it, so the kernel never answers.
type capture struct {
	// soleListener says that no kernel socket listens beside the stack, as is so on a held link.
	// The stack then also gets the connections that the kernel redirects to its ports.
	soleListener bool

	rings     []*ebpf.Map // by receive queue; a queue past the last uses the first
	lookup    attachment
	sinks     []int // the sockets that have the filters
	senders   rawSockets
	conntrack *conntrackCleaner
	opened    []int
}

// sightingLife is how long a packet may spend in the firewall, which can queue it for a process to judge.
const sightingLife = 2 * time.Second

// open leaves what it has made to close, if it fails.
func (c *capture) open(t *tables, rings int, h hook) error {
	for range rings {
		ring, err := ebpf.NewMap(&ebpf.MapSpec{Name: "duet_captured", Type: ebpf.RingBuf, MaxEntries: uint32(capturedRingSize(h))})
		if err != nil {
			return cause(err)
		}
		c.rings = append(c.rings, ring)
	}
	var err error
	c.conntrack, err = startConntrackCleaner(t.verdicts)
	if err != nil {
		return err
	}
	c.senders, err = openRawSockets()
	if err != nil {
		return err
	}
	c.opened = append(c.opened, c.senders.distinct()...)
	sinks, err := ebpf.NewMap(&ebpf.MapSpec{Name: "duet_sinks", Type: ebpf.SockMap, KeySize: 4, ValueSize: 8, MaxEntries: 2})
	if err != nil {
		return cause(err)
	}
	defer sinks.Close() // the program holds it
	for index, protocol := range [...]wire.Protocol{tcpSink: wire.ProtoTCP, udpSink: wire.ProtoUDP} {
		fd, err := c.openSink(t, protocol)
		if err != nil {
			return err
		}
		if err := sinks.Put(uint32(index), uint64(fd)); err != nil {
			return cause(err)
		}
	}
	if err := c.openErrorSinks(t); err != nil {
		return err
	}
	return c.attachLookup(t, sinks)
}

func (c *capture) hasIPv6() bool { return c.senders[0] != c.senders[1] }

func (c *capture) socket(family, kind, protocol int) (int, error) {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	c.opened = append(c.opened, fd)
	return fd, nil
}

// openSink binds to a loopback address only because a socket must be bound to be assigned packets.
func (c *capture) openSink(t *tables, protocol wire.Protocol) (int, error) {
	family, kind := unix.AF_INET, unix.SOCK_DGRAM
	var addr unix.Sockaddr = &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}
	if c.hasIPv6() { // such a socket takes both families
		family, addr = unix.AF_INET6, &unix.SockaddrInet6{Addr: [16]byte{10: 0xff, 11: 0xff, 12: 127, 15: 1}}
	}
	if protocol == wire.ProtoTCP {
		kind = unix.SOCK_STREAM
	}
	fd, err := c.socket(family, kind, 0)
	if err != nil {
		return -1, err
	}
	if err := c.filter(fd, t, protocol); err != nil {
		return -1, err
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_V6ONLY, 0) // which an IPv4 socket lacks
	_ = unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_FREEBIND, 1)   // the loopback interface may be down
	if err = unix.Bind(fd, addr); err == nil && protocol == wire.ProtoTCP {
		err = unix.Listen(fd, 1)
	}
	return fd, os.NewSyscallError("bind", err)
}

// openErrorSinks opens raw sockets for the ICMP errors that the rules accept, or make themselves.
func (c *capture) openErrorSinks(t *tables) error {
	const icmpFilter = 1 // ICMP_FILTER of raw(7). A set bit blocks a type.
	fd, err := c.socket(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_ICMP)
	if err != nil {
		return err
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_RAW, icmpFilter, ^(1<<3 | 1<<11 | 1<<12)); err != nil {
		return os.NewSyscallError("setsockopt", err)
	}
	if err := c.filter(fd, t, wire.ProtoICMP); err != nil || !c.hasIPv6() {
		return err
	}
	fd, err = c.socket(unix.AF_INET6, unix.SOCK_RAW, unix.IPPROTO_ICMPV6)
	if err != nil {
		return err
	}
	var blocked unix.ICMPv6Filter
	for i := range blocked.Data {
		blocked.Data[i] = ^uint32(0)
	}
	blocked.Data[0] &^= 1<<1 | 1<<2 | 1<<3 | 1<<4
	if err := unix.SetsockoptICMPv6Filter(fd, unix.SOL_ICMPV6, unix.ICMPV6_FILTER, &blocked); err != nil {
		return os.NewSyscallError("setsockopt", err)
	}
	return c.filter(fd, t, wire.ProtoICMPv6)
}

func (c *capture) filter(fd int, t *tables, protocol wire.Protocol) error {
	code := sinkFilter{tables: t, protocol: protocol, rings: c.rings, admissions: c.conntrack.admissions}.assemble()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "duet_sink", Type: ebpf.SocketFilter, Instructions: code})
	if err != nil {
		return fmt.Errorf("load a socket filter: %w", cause(err))
	}
	defer program.Close() // the socket holds it
	c.sinks = append(c.sinks, fd)
	return os.NewSyscallError("attach a socket filter", unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ATTACH_BPF, program.FD()))
}

func (c *capture) attachLookup(t *tables, sinks *ebpf.Map) error {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "duet_lookup", Type: ebpf.SkLookup, AttachType: ebpf.AttachSkLookup, Instructions: assembleLookup(t, sinks, c.soleListener)})
	if err != nil {
		return fmt.Errorf("load the socket lookup program: %w", cause(err))
	}
	defer program.Close() // the attachment holds it
	namespace, err := unix.IoctlRetInt(c.senders[0], unix.SIOCGSKNS)
	if err != nil {
		return os.NewSyscallError("open the network namespace", err)
	}
	defer unix.Close(namespace)
	attached, err := bpflink.AttachRawLink(bpflink.RawLinkOptions{Program: program, Attach: ebpf.AttachSkLookup, Target: namespace})
	if err != nil {
		return fmt.Errorf("attach the socket lookup program: %w", cause(err))
	}
	c.lookup = attached
	return nil
}

// anchors returns the descriptors that keep the kernel's half at work for as long as any process has them.
func (c *capture) anchors() []int { return append([]int{c.lookup.FD()}, c.sinks...) }

// close leaves the lookup program attached if a claim is to keep it.
func (c *capture) close(claimed bool) {
	if c.lookup != nil {
		if !claimed {
			_ = c.lookup.Detach()
		}
		_ = c.lookup.Close()
	}
	for _, fd := range c.opened {
		_ = unix.Close(fd)
	}
	for _, ring := range c.rings {
		_ = ring.Close()
	}
	if c.conntrack != nil {
		c.conntrack.close()
	}
}
