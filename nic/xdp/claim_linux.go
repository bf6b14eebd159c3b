package xdp

import (
	"github.com/cilium/ebpf"
	bpflink "github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
)

const claimFormat handover.Format = "xdpclaim1"

// The order of a claim's descriptors. The tables are there only if ports alone are taken.
const (
	claimedAttachmentAt = iota
	claimedMembershipAt // keeps the device's multicast list, and on the tc hook the classifier
	claimedPortsAt
	claimedFlowsAt
	claimedVerdictsAt
	claimedAnchorsAt // those of a [capture]
)

type claimState struct {
	Index int32
	Hook  hook
}

// A claim keeps the program of a closed link on its interface. A nil claim has nothing.
type claim struct {
	claimState
	attachment, membership int
	ports, flows, verdicts *ebpf.Map
}

func (l *link) Claim() (driver.Handover, error) {
	descriptors := []int{claimedAttachmentAt: l.program.anchor(), claimedMembershipAt: l.members.fd}
	if l.portsOnly {
		descriptors = append(descriptors, l.program.ports.FD(), l.program.flows.FD(), l.program.verdicts.FD())
		descriptors = append(descriptors, l.capture.anchors()...)
	}
	return handover.Pack(claimFormat, claimState{Index: int32(l.device.index), Hook: l.hook}, descriptors)
}

func (l *link) KeepClaimed() { l.program.claimed = true }

// openClaim returns nil for a handover without descriptors. The result is valid while they are.
func openClaim(h driver.Handover) (*claim, error) {
	if len(h.Descriptors) == 0 {
		return nil, nil
	}
	state, err := handover.Unpack[claimState](claimFormat, h)
	if err != nil {
		return nil, err
	}
	if len(h.Descriptors) < claimedPortsAt {
		return nil, handover.ErrState
	}
	c := &claim{claimState: state, attachment: h.Descriptors[claimedAttachmentAt], membership: h.Descriptors[claimedMembershipAt]}
	if len(h.Descriptors) >= claimedAnchorsAt {
		c.ports, err = openTable(h.Descriptors[claimedPortsAt])
		if err == nil {
			c.flows, err = openTable(h.Descriptors[claimedFlowsAt])
		}
		if err == nil {
			c.verdicts, err = openTable(h.Descriptors[claimedVerdictsAt])
		}
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func openTable(fd int) (*ebpf.Map, error) {
	own, err := handover.Duplicate(fd)
	if err != nil {
		return nil, err
	}
	return ebpf.NewMapFromFD(own)
}

func (c *claim) close() {
	if c != nil {
		_ = c.ports.Close() // which allows nil
		_ = c.flows.Close()
		_ = c.verdicts.Close()
	}
}

func (c *claim) openAttachment() attachment {
	own, err := handover.Duplicate(c.attachment)
	if err != nil {
		return nil
	}
	opened, _ := bpflink.NewFromFD(own)
	a, _ := opened.(attachment)
	return a
}

// interfaceName returns the present name of the claim's interface, which may have been renamed, or "".
func (c *claim) interfaceName() string {
	if c == nil {
		return ""
	}
	found, err := netlink.LinkByIndex(int(c.Index))
	if err != nil {
		return ""
	}
	return found.Attrs().Name
}

// keeps reports whether the claim keeps a program on that hook of the device.
func (c *claim) keeps(dev device, h hook) bool {
	return c != nil && int(c.Index) == dev.index && c.Hook == h
}

// replaceProgram swaps the claim's XDP program for another in one step, and returns the
// attachment. If that cannot be done, it frees the device's XDP hooks and returns nil.
func (c *claim) replaceProgram(loaded *ebpf.Program, dev device, h hook) attachment {
	if c == nil || c.Hook == tcHook {
		return nil
	}
	if a := c.openAttachment(); a != nil {
		if c.keeps(dev, h) && a.Update(loaded) == nil {
			return a
		}
		_ = a.Close()
	}
	c.release()
	return nil
}

// release takes the claim's program off its hook.
func (c *claim) release() {
	if c == nil {
		return
	}
	stopReceiving(c.membership)
	if a := c.openAttachment(); a != nil {
		_ = a.Detach()
		_ = a.Close()
	}
}

// Abandon does for a claim that nobody will use what Close does for a link. The caller then closes the descriptors.
func Abandon(h driver.Handover) {
	c, _ := openClaim(h)
	c.release()
	c.close()
}
