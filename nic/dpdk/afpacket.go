//go:build dpdk && linux && cgo

package dpdk

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/netdev"
)

const (
	// packetSlot is the size of a slot in the kernel's ring. The driver cuts
	// longer frames to this size silently, and a veth or GRO delivers super-frames,
	// so it is the largest that the driver will copy into an mbuf.
	packetSlot = 65424
	// packetRoom is the size of a slot without its header.
	packetRoom = packetSlot - unix.SizeofTpacket2Hdr

	defaultPacketSlots = 512
	maxPacketSlots     = 8192
)

// A packetInterface identifies an interface across network namespaces.
type packetInterface struct {
	namespace uint64
	index     int
}

// packetInterfaces are those in use, guarded by control. Two ports on one
// would share a fanout group, and each get half of the other's frames.
var packetInterfaces = map[packetInterface]bool{}

// prepareAFPacket gives the stack a MAC of its own, so that the kernel takes
// the stack's frames for another machine's and neither answers nor forwards them.
func prepareAFPacket(d *device, o driver.Options, p *profile) error {
	iface, err := packetLink(d)
	if err != nil {
		return err
	}
	// DPDK sets the interface's flags whenever the port starts.
	if !hasCapability(unix.CAP_NET_RAW) || !hasCapability(unix.CAP_NET_ADMIN) {
		return missingCapability("CAP_NET_RAW and CAP_NET_ADMIN")
	}
	if err := checkAddrsAreNotTheKernels(o.Addrs); err != nil {
		return err
	}
	if err := sizePacketRings(d, p); err != nil {
		return err
	}
	p.spreadsFlows, p.synchronous, p.wake = true, true, wakeByTimer
	p.mac, p.hostMAC = d.mac(o), nic.MAC(iface.HardwareAddr)
	p.mtu = min(iface.MTU, nic.MaxMTU)
	p.rxRing, p.rxRoom = 1, packetRoom // the driver holds no mbufs
	p.unchecked = nic.ChecksumMaybeUnfinished
	p.promiscuous = iface.RawFlags&unix.IFF_PROMISC != 0 // or starting the port clears it

	fd, err := joinInterface(iface.Index, p.mac)
	if err != nil {
		return fmt.Errorf("listen for %v on %s: %w; choose another interface", p.mac, iface.Name, err)
	}
	var namespace unix.Stat_t
	_ = unix.Stat("/proc/thread-self/ns/net", &namespace)
	id := packetInterface{namespace.Ino, iface.Index}
	if packetInterfaces[id] {
		_ = unix.Close(fd)
		return fmt.Errorf("%s: %w; close this process's other link on it first", iface.Name, unix.EBUSY)
	}
	probe, err := netdev.ProbeThrough(fd, iface.Index)
	if err != nil {
		_ = unix.Close(fd)
		return fmt.Errorf("%w; raise ulimit -n", err)
	}
	packetInterfaces[id] = true
	p.kernel = probe
	p.release = func() {
		delete(packetInterfaces, id)
		_ = unix.Close(fd)
	}
	p.gone = func(*port) bool {
		bound, _ := unix.Getsockname(fd)
		addr, ok := bound.(*unix.SockaddrLinklayer)
		return ok && addr.Ifindex != iface.Index
	}
	return nil
}

func packetLink(d *device) (*netlink.LinkAttrs, error) {
	name := d.arg("iface")
	if name == "" {
		return nil, errors.New("no interface is named; add iface=NAME")
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("interface %s: %w; list the interfaces with ip link", name, unix.ENODEV)
	}
	iface := link.Attrs()
	switch {
	case iface.EncapType != "ether" || len(iface.HardwareAddr) != len(nic.MAC{}):
		return nil, fmt.Errorf("%s is not an Ethernet interface; choose one that is", name)
	case iface.Flags&net.FlagUp == 0:
		return nil, fmt.Errorf("%s: %w; run ip link set %[1]s up", name, unix.ENETDOWN)
	case d.mtu != 0:
		return nil, fmt.Errorf("the MTU is the interface's; remove mtu= and run ip link set %s mtu %d", name, d.mtu)
	}
	return iface, nil
}

// checkAddrsAreNotTheKernels fails if the kernel would answer ARP for the stack.
func checkAddrsAreNotTheKernels(addrs []netip.Addr) error {
	held, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("list the kernel's addresses: %w; allow netlink sockets", err)
	}
	for _, h := range held {
		if addr, _ := netip.AddrFromSlice(h.IP); slices.Contains(addrs, addr.Unmap()) {
			return fmt.Errorf("the kernel holds %v too: %w; remove it with ip addr del, or choose another address",
				h.IP, unix.EADDRINUSE)
		}
	}
	return nil
}

// sizePacketRings sets the driver's arguments for its rings.
func sizePacketRings(d *device, p *profile) error {
	if d.arg("framesz") != "" || d.arg("blocksz") != "" {
		return errors.New("smaller slots would cut the peer's super-frames; remove framesz= and blocksz=, and size the ring with framecnt=")
	}
	slots, err := d.takeNumber("framecnt", defaultPacketSlots, 16, maxPacketSlots)
	if err != nil {
		return err
	}
	// Every socket that the driver opens gets a share of the frames, so there
	// must be no more of them than queues.
	p.queues, err = d.takeNumber("qpairs", p.queues, 1, maxQueues)
	if err != nil {
		return err
	}
	// The ring has one block, because the driver takes slots to lie end to end.
	page := os.Getpagesize()
	block := (slots*packetSlot + page - 1) / page * page
	d.args = append(d.args, fmt.Sprintf("qpairs=%d,framesz=%d,framecnt=%d,blocksz=%d",
		p.queues, packetSlot, block/packetSlot, block))

	locked := 2 * block * p.queues
	var limit unix.Rlimit
	if !hasCapability(unix.CAP_IPC_LOCK) && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil && uint64(locked) > limit.Cur {
		return fmt.Errorf("the rings lock %d MiB of memory, over the limit; grant CAP_IPC_LOCK, raise ulimit -l or lower framecnt=",
			(locked+1<<20-1)>>20)
	}
	return nil
}

// joinInterface makes the interface accept frames for mac, and all multicast, for as
// long as the returned socket is open. Unlike DPDK's promiscuous mode, that ends with the
// process. The socket itself receives nothing.
func joinInterface(index int, mac nic.MAC) (int, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	request := unix.PacketMreq{Ifindex: int32(index), Type: unix.PACKET_MR_UNICAST, Alen: uint16(len(mac))}
	copy(request.Address[:], mac[:])
	if err = unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: index}); err == nil {
		err = unix.SetsockoptPacketMreq(fd, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &request)
	}
	if err == nil {
		request = unix.PacketMreq{Ifindex: int32(index), Type: unix.PACKET_MR_ALLMULTI}
		err = unix.SetsockoptPacketMreq(fd, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &request)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}
