//go:build dpdk && linux && cgo

package dpdk

import (
	"errors"
	"fmt"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/netdev"
)

func prepareTAP(d *device, o driver.Options, p *profile) error {
	if d.arg("remote") != "" {
		return errors.New("remote= would take all of that interface's traffic; use net_af_packet to share one")
	}
	if err := d.checkKeys("iface", "mac", "persist"); err != nil {
		return err
	}
	if !hasCapability(unix.CAP_NET_ADMIN) {
		return missingCapability("CAP_NET_ADMIN")
	}
	if err := unix.Access("/dev/net/tun", unix.F_OK); err != nil {
		return fmt.Errorf("/dev/net/tun: %w; run modprobe tun, or give the container that device", err)
	}
	if err := checkTAPName(d.arg("iface")); err != nil {
		return err
	}
	p.mac = d.mac(o) // the port's MAC is the kernel side's
	p.spreadsFlows, p.synchronous, p.wake = true, true, wakeByDescriptor
	p.refusalIsLoss = true // a write fails only while the interface is down
	p.rxRing = 8           // the driver reads into one mbuf at a time
	// The driver's offloads are software and save no system call. It refuses
	// full segments, counting the Ethernet header into the MTU, and in 25.11
	// loses an mbuf for each frame that it sums while the interface is down.
	p.noOffloads = true
	p.started = func(port *port) error {
		var request unix.Ifreq
		if err := unix.IoctlIfreq(port.interruptFD(0), unix.TUNGETIFF, &request); err != nil {
			return fmt.Errorf("find the TAP device's name: %w", err)
		}
		iface, err := netlink.LinkByName(request.Name())
		if err == nil {
			p.kernel, err = netdev.NewProbe(iface.Attrs().Index)
		}
		return err
	}
	p.gone = func(port *port) bool {
		var request unix.Ifreq
		return errors.Is(unix.IoctlIfreq(port.interruptFD(0), unix.TUNGETIFF, &request), unix.EBADFD)
	}
	return nil
}

// checkTAPName fails unless the driver can create the interface, or have it to itself.
func checkTAPName(name string) error {
	if name == "" {
		return nil // the driver picks one
	}
	if len(name) >= unix.IFNAMSIZ || strings.ContainsAny(name, "/: ") {
		return fmt.Errorf("%q is no interface name; use at most 15 characters, without slash, colon or space", name)
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil
	}
	tap, ok := link.(*netlink.Tuntap)
	if !ok || tap.Mode != netlink.TUNTAP_MODE_TAP || tap.Flags&netlink.TUNTAP_MULTI_QUEUE == 0 {
		return fmt.Errorf("%s exists and is not a multi-queue TAP device; choose another name, "+
			"or make it with ip tuntap add %[1]s mode tap multi_queue", name)
	}
	if tap.Queues > 0 { // which leaves out the detached one of a claim
		return fmt.Errorf("%s: %w; stop the program that has it, or choose another name", name, unix.EBUSY)
	}
	return nil
}
