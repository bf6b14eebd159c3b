package xdp

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// hooksToTry returns the hooks that can deliver a device's frames, the best first, and why that one is.
func hooksToTry(name deviceName, dev device, lent, hasTCX bool) (hooks []hook, reason string, err error) {
	nativeFault := dev.whyNativeLosesFrames()
	switch {
	case name.forced && name.hook == nativeHook && nativeFault != "":
		return nil, "", fmt.Errorf("%w: %s; leave hook=native out", unix.EINVAL, nativeFault)
	case name.forced && name.hook == tcHook && lent:
		return nil, "", fmt.Errorf("%w: a packet socket can send on any interface, so it is not lent to programs; leave hook=tc out", unix.EINVAL)
	case name.forced:
		return []hook{name.hook}, "the link's name asks for this hook", nil
	case nativeFault != "":
		hooks, reason = []hook{tcHook, genericHook}, nativeFault
	case dev.kind == "veth" && lent:
		hooks, reason = []hook{nativeHook, genericHook}, "a link that is lent to programs uses XDP"
	case dev.kind == "veth" && hasTCX:
		hooks = []hook{tcHook, nativeHook, genericHook}
		reason = "on a veth, XDP would make the peer cut up its super-frames, and would miss the frames that bpf_redirect_peer delivers"
	case !dev.hardware && dev.kind != "veth" && dev.kind != "tuntap":
		hooks, reason = []hook{tcHook, genericHook}, fmt.Sprintf("a %s device has no XDP of its own", dev.kind)
	default:
		// Before Linux 6.2 a packet socket drops the UDP super-frames that a veth carries, so there too XDP comes first.
		hooks, reason = []hook{nativeHook, tcHook, genericHook}, "the driver has XDP"
	}
	if lent {
		hooks = slices.DeleteFunc(hooks, func(h hook) bool { return h == tcHook })
	}
	return hooks, reason, nil
}

// stopsEveryHook reports whether an error is about privilege, memory or another user of the device.
func stopsEveryHook(err error) bool {
	return slices.ContainsFunc([]error{unix.EBUSY, unix.EEXIST, unix.EPERM, unix.EACCES, unix.ENOBUFS, errTooManyQueues},
		func(cause error) bool { return errors.Is(err, cause) })
}

// nativeNeeds says what a driver asks of a device before it accepts an XDP program.
func nativeNeeds(dev device) string {
	switch dev.kind {
	case "ena":
		return fmt.Sprintf("ena needs an MTU of at most 3498, and at most half of the channels that `ethtool -l %s` allows", dev.name)
	case "gve":
		return fmt.Sprintf("gve needs an MTU below 2000, and as many receive as transmit queues, at most half of what `ethtool -l %s` allows", dev.name)
	case "ixgbe":
		return "ixgbe has no XDP while it has virtual functions, DCB or LRO, or with an MTU above 3050"
	case "veth":
		return "a veth needs as many receive queues as its peer has to transmit, and a lower MTU at the peer or jumbo frames at both ends"
	}
	return "it needs Linux 5.9 and a driver with XDP, and some drivers need fewer queues or a lower MTU"
}
