package netdev

import (
	"encoding/binary"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// These are values of IFLA_EVENT, from linux/if_link.h.
const (
	eventBondingFailover = 3
	eventNotifyPeers     = 4
	eventIGMPResend      = 5
)

// Settings are the kernel's for an interface.
type Settings struct {
	Name string
	MAC  nic.MAC
	MTU  int // It is at most [nic.MaxMTU].
	// Down and Reconnects are those of [driver.State].
	Down       bool
	Reconnects uint32
	// Gone says that the interface has been removed, or moved to another namespace. The other fields keep their last values.
	Gone bool

	carrierChanges uint32
	counted        bool // The kernel has said how often the carrier has changed.
}

// State returns the state of a link that is described by info, and has the interface's MTU and carrier.
func (s Settings) State(info nic.Info) driver.State {
	info.MTU = s.MTU
	return driver.State{Info: info, Interface: s.Name, Down: s.Down, Reconnects: s.Reconnects}
}

func (s *Settings) setDown(down bool) {
	if s.Down && !down {
		s.Reconnects++
	}
	s.Down = down
}

// Settings returns the interface's present settings. It needs no privilege.
func (p *Probe) Settings() (s Settings) {
	p.read(&s)
	return s
}

// read updates s by ioctl (netdevice(7)), which works from any namespace and never waits for the kernel's lock.
func (p *Probe) read(s *Settings) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	var named unix.Ifreq
	named.SetUint32(p.index)
	if unix.IoctlIfreq(p.socket, unix.SIOCGIFNAME, &named) != nil {
		s.Gone, s.Down = true, true
		return
	}
	flags, mtu, address := named, named, named
	for call, request := range map[uint]*unix.Ifreq{unix.SIOCGIFFLAGS: &flags, unix.SIOCGIFMTU: &mtu, unix.SIOCGIFHWADDR: &address} {
		if unix.IoctlIfreq(p.socket, call, request) != nil {
			return // It has just been renamed or removed, which the next look will show.
		}
	}
	// The answer is a struct sockaddr after the name, which unix.Ifreq has no method to read.
	s.MAC = *(*nic.MAC)(unsafe.Add(unsafe.Pointer(&address), unix.IFNAMSIZ+2))
	s.Name, s.MTU = named.Name(), min(int(mtu.Uint32()), nic.MaxMTU)
	s.setDown(flags.Uint16()&unix.IFF_RUNNING == 0)
}

// applyNotices updates s from a datagram of rtnetlink(7), and reports whether any of it was about the interface.
func (s *Settings) applyNotices(datagram []byte, index uint32) (concerned bool) {
	messages, _ := syscall.ParseNetlinkMessage(datagram)
	for _, m := range messages {
		// A bridge sends notices about its ports, in a family of its own.
		if len(m.Data) < unix.SizeofIfInfomsg || m.Data[0] != unix.AF_UNSPEC || binary.NativeEndian.Uint32(m.Data[4:]) != index {
			continue
		}
		if len(m.Data)%unix.RTA_ALIGNTO != 0 { // The kernel pads each attribute, and package syscall panics if the last is not padded.
			continue
		}
		switch m.Header.Type {
		case unix.RTM_DELLINK:
			s.Gone, s.Down = true, true
			return true
		case unix.RTM_NEWLINK:
			s.applyNotice(&m)
			concerned = true
		}
	}
	return concerned
}

func (s *Settings) applyNotice(m *syscall.NetlinkMessage) {
	// Unlike IFF_RUNNING, IFF_LOWER_UP does not lag behind the carrier.
	s.setDown(binary.NativeEndian.Uint32(m.Data[8:])&(unix.IFF_LOWER_UP|unix.IFF_DORMANT) != unix.IFF_LOWER_UP)
	attributes, _ := syscall.ParseNetlinkRouteAttr(m)
	for _, a := range attributes {
		switch kind := a.Attr.Type; {
		case kind == unix.IFLA_IFNAME:
			s.Name = unix.ByteSliceToString(a.Value)
		case kind == unix.IFLA_ADDRESS && len(a.Value) == len(s.MAC):
			s.MAC = nic.MAC(a.Value)
		case len(a.Value) == 4:
			s.applyNumber(kind, binary.NativeEndian.Uint32(a.Value))
		}
	}
}

func (s *Settings) applyNumber(kind uint16, value uint32) {
	switch kind {
	case unix.IFLA_MTU:
		s.MTU = int(min(value, nic.MaxMTU))
	case unix.IFLA_CARRIER_CHANGES: // The kernel sends one notice for a flap that is soon over.
		if s.counted && value-s.carrierChanges > 1 {
			s.Reconnects++
		}
		s.carrierChanges, s.counted = value, true
	case unix.IFLA_EVENT:
		if value == eventBondingFailover || value == eventNotifyPeers || value == eventIGMPResend {
			s.Reconnects++
		}
	}
}
