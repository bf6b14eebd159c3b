package xdp

import "github.com/duet/duet/nic/driver"

// lockLimits returns the limits on locked memory below which a link cannot open, and below which its queues shrink.
func (l layout) lockLimits(queues int) (least, ample int) {
	ample = 2 * queues * l.size() // a link takes half of the limit
	for l.shrink() {
	}
	return queues * l.size(), ample
}

// A Plan is what [Open] would try first on an interface.
type Plan struct {
	// Hook is "native", "tc" or "generic", and Reason says why. A driver may still refuse the native hook, and the link then goes on to tc.
	Hook, Reason string
	Queues       int
	// Below a limit of LeastLocked bytes of locked memory the link cannot open, and below AmpleLocked its queues shrink.
	LeastLocked, AmpleLocked int
}

// PlanFor changes nothing. The device is that of [Open], in the calling thread's network namespace.
func PlanFor(device string) (Plan, error) {
	name, err := parseDeviceName(device)
	if err != nil {
		return Plan{}, err
	}
	dev, err := findDevice(name.iface)
	if err != nil {
		return Plan{}, err
	}
	hooks, reason, err := hooksToTry(name, dev, false, !linux{}.isBefore(6, 6)) // to ask for tcx would need privilege
	if err != nil {
		return Plan{}, err
	}
	if _, err := dev.checkXDP(driver.Options{}); hooks[0] == nativeHook && len(hooks) > 1 && err != nil {
		hooks, reason = hooks[1:], "XDP cannot be used: "+err.Error()
	}
	p := Plan{Hook: hooks[0].String(), Reason: reason, Queues: dev.queuesOn(hooks[0])}
	p.LeastLocked, p.AmpleLocked = planLayout(dev, hooks[0], name.copyMode).lockLimits(p.Queues)
	return p, nil
}
