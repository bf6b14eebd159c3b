package doctor

import (
	"net"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/nic/links"
	"github.com/duet/duet/nic/xdp"
)

const finishing = "the finisher of a program that has ended has it, and gives it up to the next"

func isEthernet(found netlink.Link) bool { return found.Attrs().EncapType == "ether" }

func (e *examination) examineInterface(found netlink.Link) {
	attrs := found.Attrs()
	name := attrs.Name
	if !isEthernet(found) {
		e.judge("xdp:"+name, e.note(problem(name, "it is no Ethernet interface (%s); name another", attrs.EncapType).run("ip -brief link")))
		return
	}
	if tap, isTAP := found.(*netlink.Tuntap); isTAP {
		e.judge("tap:"+name, e.tun, e.note(checkUp(attrs), e.self.checkTAP(tap)))
		return
	}
	state := e.note(checkUp(attrs))
	if state[0].Verdict == OK {
		state = e.note(checkCarrier(attrs))
	}
	state = append(state, e.note(checkHook(attrs))...)
	if plan, err := xdp.PlanFor(name); err == nil { // The error is that of an interface that is down, or has just gone.
		state = append(state, e.note(
			checkDriver(attrs, plan), checkQueues(attrs), checkOffloads(name), e.self.checkLockLimit(name, uint64(plan.LeastLocked), uint64(plan.AmpleLocked)))...)
	}
	e.judge("xdp:"+name, e.xdp, state)
}

func checkUp(attrs *netlink.LinkAttrs) Check {
	if attrs.Flags&net.FlagUp == 0 {
		return problem(attrs.Name+" state", "it is down").run("ip link set %s up", attrs.Name)
	}
	return ok(attrs.Name+" state", "it is up, with MTU %d", attrs.MTU)
}

func checkCarrier(attrs *netlink.LinkAttrs) Check {
	if attrs.RawFlags&unix.IFF_LOWER_UP == 0 {
		return problem(attrs.Name+" carrier", "it has none; plug the cable in, or bring the other end up")
	}
	return ok(attrs.Name+" carrier", "it has one")
}

func (p process) checkTAP(tap *netlink.Tuntap) Check {
	subject, owner := tap.Name+" user", strconv.FormatUint(uint64(tap.Owner), 10)
	// The library reports an owner that is not set as root.
	if tap.Owner != 0 && owner != p.uid && !p.has(unix.CAP_NET_ADMIN) {
		return problem(subject, "it belongs to user %s; make it anew, and give it its addresses again", owner).
			run("ip link del %[1]s && ip tuntap add %[1]s mode tap user %s && ip link set %[1]s up", tap.Name, p.uid)
	}
	if tap.RawFlags&unix.IFF_LOWER_UP != 0 {
		if (links.Name{Kind: "tap", Device: tap.Name}).Finishing() {
			return ok(subject, finishing)
		}
		return problem(subject, "a program has it open; stop the one that this finds").run("grep -lx 'iff:.'%s /proc/*/fdinfo/*", tap.Name)
	}
	return ok(subject, "it is free")
}

func checkHook(attrs *netlink.LinkAttrs) Check {
	subject := attrs.Name + " XDP hook"
	switch name, attached := (links.Name{Kind: "xdp", Device: attrs.Name}), attrs.Xdp != nil && attrs.Xdp.Attached; {
	case name.Finishing():
		return ok(subject, finishing)
	case attached:
	case xdp.InUse(attrs.Index) || name.HasFinisher():
		return problem(subject, "a Duet program has the interface by the tc hook; stop its owner, or share the interface through netd")
	default:
		return ok(subject, "it is free")
	}
	return problem(subject, "program %d has it; stop its owner. If that is a Duet program, share the interface through netd. If it has none, remove it", attrs.Xdp.ProgId).
		run("ip link set %[1]s xdpdrv off; ip link set %[1]s xdpgeneric off", attrs.Name)
}

func checkDriver(attrs *netlink.LinkAttrs, plan xdp.Plan) Check {
	const fallback = "if the driver refuses it, the slower tc hook is used; `duet doctor --try` shows which"
	subject := attrs.Name + " driver"
	driver, _ := ethtool.Driver(attrs.Name)
	switch features, known := xdpFeaturesOf(attrs.Index); {
	case plan.Hook != "native":
		return ok(subject, "%s; the %s hook is used: %s", driver, plan.Hook, plan.Reason)
	case !known:
		return ok(subject, "%s; native XDP is tried, and %s", driver, fallback)
	case features&xdpRedirect == 0:
		return advice(subject, "%s offers no XDP as it is set up; %s", driver, fallback)
	case features&xdpZeroCopy == 0:
		return ok(subject, "%s has XDP, with a copy of each frame; %s", driver, fallback)
	}
	return ok(subject, "%s has XDP without copies; %s", driver, fallback)
}

func checkQueues(attrs *netlink.LinkAttrs) Check {
	subject := attrs.Name + " queues"
	switch rx, tx, err := ethtool.Queues(attrs.Name); {
	case err != nil || rx == 0:
		return ok(subject, "the driver does not say how many it uses")
	case tx < rx:
		// A device with combined queues takes only the second command.
		return advice(subject, "%d receive but only %d transmit, and native XDP needs one of each for a socket", rx, tx).
			run("ethtool -L %[1]s tx %s || ethtool -L %[1]s rx 0", attrs.Name, strconv.Itoa(rx))
	default:
		return ok(subject, "%d each way", rx)
	}
}

func checkOffloads(name string) Check {
	subject := name + " offloads"
	switch on := ethtool.OffloadsInUse(name); {
	case on.LRO:
		return advice(subject, "LRO is on, and many drivers then refuse XDP").run("ethtool -K %s lro off", name)
	case on.TagStripping:
		return ok(subject, "LRO is off; the device strips VLAN tags, which matters only with DUET_VLAN")
	}
	return ok(subject, "LRO and the stripping of VLAN tags are off")
}
