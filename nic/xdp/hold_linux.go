package xdp

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
)

// A link that takes only ports has a format of its own, which a runner that would bypass the firewall refuses.
// So has one with [extras]. A link without either keeps the plain format, which the programs that it is lent to may be built for.
const format, portsFormat, extrasFormat handover.Format = "xdp2", "xdpports1", "xdp3"

// The order of a handover's descriptors.
const (
	endSignalAt  = iota
	attachmentAt // keeps the program attached if the holder dies
	copiesAt
	lostAt
	queuesAt // each queue's socket, then its memfd; after the last come any packet sockets, and then any [firewallDescriptors]
)

const maxHeldQueues = (driver.MaxDescriptors - queuesAt - firewallFixed - 1 - maxAnchors) / 2

var errTooManyQueues = fmt.Errorf("%w: a link of more than %d queues cannot be handed over; lower their number with `ethtool -L`", errors.ErrUnsupported, maxHeldQueues)

// state is what a runner cannot learn from the descriptors.
type state struct {
	Index       int32
	MTU         uint16
	VLAN        uint16
	MAC         nic.MAC
	Checksum    nic.ChecksumState
	Hook        hook
	MultiBuffer bool
}

// portsState is the state of a link that takes only ports.
type portsState struct {
	State         state
	Queues, Rings uint8
}

// extras describe a link on the tc hook, or one whose driver has rules of its own.
type extras struct {
	Senders     int16 // see [running.senders]
	LargeChunks bool  // although the MTU needs none
	Reserve     bool  // see [layout.reserve]
}

// fullState is the state of a link with extras. It has no rings if it takes whole addresses.
type fullState struct {
	Ports  portsState
	Extras extras
}

// Hold opens the link as [Open] does, for runners to [Resume]. The handover has
// four descriptors and two more for each queue, or with PortsOnly twelve and three; the tc hook
// adds one for each queue. The error matches
// [errors.ErrUnsupported] above 118 queues, and before Linux 6.4.
//
// The holder is the [nic.Filterer]; a runner has no say in what it receives.
//
// A runner that is killed has its last batch delivered again, but for the frames
// that the host got too, and on the tc hook those longer than a slot. One that keeps the descriptors can still transmit after the holder's Close.
func Hold(device string, o driver.Options) (driver.Holder, error) {
	l, err := newLink(linux{})
	if err != nil {
		return nil, explainOpen(device, err)
	}
	h := &holder{link: l}
	l.capture.soleListener = true
	if err = l.open(device, o, maxHeldQueues); err == nil {
		h.handover, err = l.Share()
	}
	if err != nil {
		_ = l.Close()
		return nil, explainOpen(device, err)
	}
	for _, q := range l.queues {
		// The holder needs only the rings' counters, to drain them at the end.
		_ = unix.Munmap(q.frames)
		q.frames, q.inFlight, q.joined = nil, nil, nil
	}
	return h, nil
}

type holder struct {
	link     *link
	handover driver.Handover
}

func (l *link) Share() (driver.Handover, error) {
	if len(l.queues) > maxHeldQueues {
		return driver.Handover{}, errTooManyQueues
	}
	first := l.queues[0]
	if err := checkMappable(first.socket); err != nil {
		return driver.Handover{}, err
	}
	descriptors := []int{endSignalAt: l.endSignal.RunnerEnd(), attachmentAt: l.program.anchor(), copiesAt: l.program.copies.FD(), lostAt: l.program.lost.FD()}
	for _, q := range l.queues {
		descriptors = append(descriptors, q.socket.fd, q.socket.memory)
	}
	s := state{
		Index: int32(l.device.index), MTU: uint16(l.info.MTU), VLAN: l.network.ID, MAC: l.info.MAC,
		Checksum: first.checksum, Hook: l.hook, MultiBuffer: first.socket.layout.multiBuffer,
	}
	descriptors = append(descriptors, l.program.packetSockets()...)
	chunks := first.socket.layout
	full := fullState{
		Ports:  portsState{State: s, Queues: uint8(len(l.queues))},
		Extras: extras{Senders: int16(l.senders), LargeChunks: chunks.chunkSize > fullLayout(l.info.MTU).chunkSize, Reserve: chunks.reserve},
	}
	if d := l.firewallDescriptors(); d != nil {
		full.Ports.Rings, descriptors = uint8(len(d.rings)), append(descriptors, d.list()...)
	}
	switch {
	case l.hook == tcHook || full.Extras != extras{}:
		return handover.Pack(extrasFormat, full, descriptors)
	case l.portsOnly:
		return handover.Pack(portsFormat, full.Ports, descriptors)
	}
	return handover.Pack(format, s, descriptors)
}

// checkMappable tries what a runner will do, as vendors' kernels differ from their numbers.
func checkMappable(bound socket) error {
	page, err := mapShared(bound.fd, unix.XDP_PGOFF_RX_RING, os.Getpagesize(), 0)
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%w: this kernel cannot map a bound AF_XDP socket; use Linux 6.4, or open the link in the process that runs it", errors.ErrUnsupported)
	}
	if err != nil {
		return err
	}
	return unix.Munmap(page)
}

func (h *holder) Handover() driver.Handover { return handover.Clone(h.handover) }

func (h *holder) SetFilter(f nic.Filter) error         { return h.link.SetFilter(f) }
func (h *holder) TakePorts(r driver.PortRange) error   { return h.link.TakePorts(r) }
func (h *holder) ReturnPorts(r driver.PortRange) error { return h.link.ReturnPorts(r) }
func (h *holder) ReturnAllFlows()                      { h.link.ReturnAllFlows() }
func (h *holder) Close() error                         { return h.link.Close() }

func (h *holder) Claim() (driver.Handover, error) { return h.link.Claim() }
func (h *holder) KeepClaimed()                    { h.link.KeepClaimed() }
func (h *holder) String() string                  { return h.link.String() }
