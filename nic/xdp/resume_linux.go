package xdp

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/driver/netdev"
	"github.com/duet/duet/nic/driver/vlan"
)

// Resume runs a link that [Hold] opened, by the rules of [driver.Holder].
func Resume(h driver.Handover) (nic.Link, error) {
	l := &resumed{attachment: -1}
	if err := l.resume(h); err != nil {
		l.release()
		return nil, fmt.Errorf("resume an xdp: link: %w", err)
	}
	return l, nil
}

// A resumed link is one that a holder opened.
type resumed struct {
	running
	attachment int
	listener   *handover.Listener
}

// A parcel is a handover in any format, unpacked.
type parcel struct {
	state
	extras
	queues        []int // a socket and a memfd for each
	packetSockets []int
	firewall      *firewallDescriptors
}

func unpack(h driver.Handover) (parcel, error) {
	var full fullState
	var err error
	rest := h.Descriptors[min(queuesAt, len(h.Descriptors)):]
	switch {
	case bytes.HasPrefix(h.State, []byte(extrasFormat)):
		full, err = handover.Unpack[fullState](extrasFormat, h)
	case bytes.HasPrefix(h.State, []byte(portsFormat)):
		full.Ports, err = handover.Unpack[portsState](portsFormat, h)
	default:
		full.Ports.State, err = handover.Unpack[state](format, h)
		full.Ports.Queues = uint8(len(rest) / 2)
	}
	if err != nil {
		return parcel{}, err
	}
	p, queues, rings := parcel{state: full.Ports.State, extras: full.Extras}, int(full.Ports.Queues), int(full.Ports.Rings)
	end := 2 * queues
	if p.Hook == tcHook {
		end += queues
	}
	if queues == 0 || rings == 0 && len(rest) != end || rings > 0 && len(rest) < end+firewallFixed+rings ||
		p.MTU > nic.MaxMTU || p.VLAN > vlan.MaxID || p.Checksum > nic.ChecksumMaybeUnfinished || p.Hook > tcHook || int(p.Senders) > queues {
		return parcel{}, handover.ErrState
	}
	p.queues, p.packetSockets = rest[:2*queues], rest[2*queues:end]
	if rings > 0 {
		p.firewall = firewallDescriptorsIn(rest[end:], rings)
	}
	return p, nil
}

// layout returns that of a queue for which locked memory did not run short.
func (p parcel) layout() layout {
	if p.Hook == tcHook {
		return transmitLayout
	}
	l := fullLayout(int(p.MTU))
	l.multiBuffer, l.reserve = l.multiBuffer || p.MultiBuffer, p.Reserve
	if p.LargeChunks {
		l.chunkSize = largeChunk
	}
	return l
}

func (l *resumed) resume(h driver.Handover) error {
	s, err := unpack(h)
	if err != nil {
		return err
	}
	endSignal := h.Descriptors[endSignalAt]
	if handover.HasEnded(endSignal) {
		return handover.ErrEnded
	}
	l.info, l.hook, l.network.ID = nic.Info{MAC: s.MAC, MTU: int(s.MTU)}, s.Hook, s.VLAN
	l.senders = int(s.Senders)
	l.attachment, err = handover.Duplicate(h.Descriptors[attachmentAt])
	if err != nil {
		return err
	}
	l.probe, err = netdev.ProbeThrough(endSignal, int(s.Index))
	if err != nil {
		return err
	}
	for pair := range slices.Chunk(s.queues, 2) {
		if err := l.resumeQueue(s, pair[0], pair[1]); err != nil {
			return err
		}
	}
	if err := l.start(int(s.Index), h.Descriptors[copiesAt], h.Descriptors[lostAt], s.packetSockets, s.firewall); err != nil {
		return err
	}
	l.listener, err = handover.Listen(endSignal, func() { l.fail(handover.ErrEnded) })
	return err
}

func (l *resumed) resumeQueue(s parcel, fd, memory int) error {
	sock, err := adoptSocket(s.layout(), fd, memory)
	if err != nil {
		return err
	}
	// Pages are mapped as they are used, which spreads the cost.
	q, err := mapQueue(sock, l.longestFrame(), s.Checksum, 0)
	if err != nil {
		if sock.isUnbound() {
			err = errRemoved
		}
		sock.close()
		return err
	}
	l.queues = append(l.queues, q)
	q.zeroCopy, err = sock.isZeroCopy()
	if err = cmp.Or(err, q.recoverReceiver(), q.recoverTransmitter()); err != nil {
		return err
	}
	_, err = q.Flush() // the last runner may have published frames without sending them
	return err
}

// adoptSocket duplicates a queue's descriptors. Queues differ in layout where
// locked memory ran short, so it takes that from the size of the memfd.
func adoptSocket(full layout, fd, memory int) (socket, error) {
	var file unix.Stat_t
	if err := unix.Fstat(memory, &file); err != nil {
		return socket{}, os.NewSyscallError("fstat", err)
	}
	sock := socket{layout: full}
	for int64(sock.layout.fileSize()) != file.Size {
		if !sock.layout.shrink() {
			return socket{}, handover.ErrState
		}
	}
	var err error
	sock.fd, err = handover.Duplicate(fd)
	if err != nil {
		return socket{}, err
	}
	sock.memory, err = handover.Duplicate(memory)
	if err != nil {
		_ = unix.Close(sock.fd)
		return socket{}, err
	}
	return sock, nil
}

// Close does not wait for pending frames: the next runner or the holder sends them.
func (l *resumed) Close() error {
	l.closeOnce.Do(func() {
		for _, q := range l.queues {
			q.releaseBatch() // the user has had the last batch
		}
		l.release()
	})
	return nil
}

func (l *resumed) release() {
	l.watcher.Close()
	l.stopCounting()
	l.listener.Close()
	l.probe.Close()
	for _, q := range l.queues {
		q.close()
	}
	l.firewall.close()
	_ = unix.Close(l.attachment)
}
