package testnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/ethtool"
)

// A Device names a network interface in a namespace.
type Device struct {
	Namespace *Namespace
	Name      string
}

// Device names an interface, which need not exist yet.
func (ns *Namespace) Device(name string) Device { return Device{ns, name} }

// Attrs returns the device's present state: index, hardware address, counters.
func (d Device) Attrs() (attrs *netlink.LinkAttrs, err error) {
	err = d.apply("read", func(link netlink.Link) error {
		attrs = link.Attrs()
		return nil
	})
	return attrs, err
}

// SetUp brings the device up or takes it down.
func (d Device) SetUp(up bool) error {
	if up {
		return d.apply("bring up", d.Namespace.netlink.LinkSetUp)
	}
	return d.apply("take down", d.Namespace.netlink.LinkSetDown)
}

// SetMTU changes the device's MTU.
func (d Device) SetMTU(mtu int) error {
	return d.apply("set the MTU of", func(link netlink.Link) error { return d.Namespace.netlink.LinkSetMTU(link, mtu) })
}

// EnableIPv6 turns IPv6 on, without duplicate address detection or router solicitations.
func (d Device) EnableIPv6() error {
	return d.Namespace.Do(func() (err error) {
		for _, name := range []string{"accept_dad", "accept_ra", "disable_ipv6"} {
			err = errors.Join(err, os.WriteFile(filepath.Join("/proc/sys/net/ipv6/conf", d.Name, name), []byte("0"), 0))
		}
		return err
	})
}

// IPNet returns p as netlink wants it.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// AddAddr gives the kernel an address on the device. One of IPv6 turns that on, and is usable at once.
func (d Device) AddAddr(p netip.Prefix) error {
	addr := &netlink.Addr{IPNet: IPNet(p)}
	if p.Addr().Is6() {
		if err := d.EnableIPv6(); err != nil {
			return err
		}
		addr.Flags = unix.IFA_F_NODAD
	}
	return d.apply("add an address to", func(link netlink.Link) error {
		err := d.Namespace.netlink.AddrAdd(link, addr)
		if err == nil && p.Addr().Is6() && link.Attrs().Flags&net.FlagUp != 0 {
			err = d.awaitLocalRoute(link, p.Addr())
		}
		return err
	})
}

// awaitLocalRoute waits for the last step of adding an IPv6 address, which the kernel takes in the background.
func (d Device) awaitLocalRoute(link netlink.Link, addr netip.Addr) error {
	local := &netlink.Route{Table: unix.RT_TABLE_LOCAL, LinkIndex: link.Attrs().Index, Dst: IPNet(netip.PrefixFrom(addr, addr.BitLen()))}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		found, _ := d.Namespace.netlink.RouteListFiltered(netlink.FAMILY_V6, local, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_OIF|netlink.RT_FILTER_DST)
		if len(found) > 0 {
			return nil
		}
	}
	return fmt.Errorf("%s does not become usable", addr)
}

// DisableOffloads makes the device send what a real wire would carry: frames
// within the MTU, with finished checksums.
func (d Device) DisableOffloads() error {
	return d.apply("turn off the offloads of", func(netlink.Link) error {
		return d.Namespace.Do(func() error { return ethtool.DisableOffloads(d.Name) })
	})
}

// Remove deletes the device, and with one end of a veth pair the other too.
func (d Device) Remove() error { return d.apply("remove", d.Namespace.netlink.LinkDel) }

// AwaitCarrier waits until the device can send. The kernel acts on a new
// carrier in the background, and drops frames until it has.
func (d Device) AwaitCarrier() error {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		attrs, err := d.Attrs()
		if err != nil {
			return err
		}
		// A device that has had its carrier from the start reports no state.
		if attrs.OperState == netlink.OperUp || attrs.OperState == netlink.OperUnknown {
			return nil
		}
	}
	return fmt.Errorf("%s has no carrier", d.Name)
}

func (d Device) apply(verb string, f func(netlink.Link) error) error {
	link, err := d.Namespace.netlink.LinkByName(d.Name)
	if err == nil {
		err = f(link)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", verb, d.Name, err)
	}
	return nil
}
