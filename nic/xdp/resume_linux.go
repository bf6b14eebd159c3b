package xdp

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/driver/netdev"
	"github.com/duet/duet/nic/driver/vlan"
)

// removalPeriod is how long the removal of the interface may go unnoticed by a
// runner that sends nothing. It has to poll: it may be in another network
// namespace, where no notice comes.
const removalPeriod = 200 * time.Millisecond

// Resume runs a link that [Hold] opened, by the rules of [driver.Holder].
func Resume(h driver.Handover) (nic.Link, error) {
	l := &resumed{attachment: -1, stop: make(chan struct{})}
	if err := l.resume(h); err != nil {
		l.release()
		return nil, fmt.Errorf("resume an xdp: link: %w", err)
	}
	l.watching.Go(l.watchForRemoval)
	return l, nil
}

// A resumed link is one that a holder opened.
type resumed struct {
	running
	attachment int
	listener   *handover.Listener
	stop       chan struct{}
	watching   sync.WaitGroup
}

// unpack takes the firewall's descriptors, if there are any, off the end of the handover.
func unpack(h *driver.Handover) (state, *firewallDescriptors, error) {
	if !bytes.HasPrefix(h.State, []byte(portsFormat)) {
		s, err := handover.Unpack[state](format, *h)
		return s, nil, err
	}
	s, err := handover.Unpack[portsState](portsFormat, *h)
	if err != nil {
		return state{}, nil, err
	}
	end := queuesAt + 2*int(s.Queues)
	if s.Rings == 0 || len(h.Descriptors) < end+firewallFixed+int(s.Rings) {
		return state{}, nil, handover.ErrState
	}
	firewall := firewallDescriptorsIn(h.Descriptors[end:], int(s.Rings))
	h.Descriptors = h.Descriptors[:end]
	return s.State, firewall, nil
}

func (l *resumed) resume(h driver.Handover) error {
	s, firewall, err := unpack(&h)
	if err != nil {
		return err
	}
	if count := len(h.Descriptors) - queuesAt; count <= 0 || count%2 != 0 || s.MTU > nic.MaxMTU || s.VLAN > vlan.MaxID || s.Checksum > nic.ChecksumMaybeUnfinished {
		return handover.ErrState
	}
	endSignal := h.Descriptors[endSignalAt]
	if handover.HasEnded(endSignal) {
		return handover.ErrEnded
	}
	l.info, l.generic, l.network.ID = nic.Info{MAC: s.MAC, MTU: int(s.MTU)}, s.Generic, s.VLAN
	l.attachment, err = handover.Duplicate(h.Descriptors[attachmentAt])
	if err != nil {
		return err
	}
	l.probe, err = netdev.ProbeThrough(endSignal, int(s.Index))
	if err != nil {
		return err
	}
	for pair := range slices.Chunk(h.Descriptors[queuesAt:], 2) {
		if err := l.resumeQueue(s, pair[0], pair[1]); err != nil {
			return err
		}
	}
	if err := l.start(int(s.Index), h.Descriptors[copiesAt], h.Descriptors[lostAt], firewall); err != nil {
		return err
	}
	l.listener, err = handover.Listen(endSignal, func() { l.fail(handover.ErrEnded) })
	return err
}

func (l *resumed) resumeQueue(s state, fd, memory int) error {
	sock, err := adoptSocket(s, fd, memory)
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
func adoptSocket(s state, fd, memory int) (socket, error) {
	var file unix.Stat_t
	if err := unix.Fstat(memory, &file); err != nil {
		return socket{}, os.NewSyscallError("fstat", err)
	}
	sock := socket{layout: fullLayout(int(s.MTU))}
	sock.layout.multiBuffer = sock.layout.multiBuffer || s.MultiBuffer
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

func (l *resumed) watchForRemoval() {
	ticker := time.NewTicker(removalPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-l.stop:
			return
		case <-ticker.C:
			if l.queues[0].socket.isUnbound() {
				l.fail(errRemoved)
				return
			}
		}
	}
}

// Close does not wait for pending frames: the next runner or the holder sends them.
func (l *resumed) Close() error {
	l.closeOnce.Do(func() {
		for _, q := range l.queues {
			q.fill.publish() // the user has had the last batch
		}
		l.release()
	})
	return nil
}

func (l *resumed) release() {
	close(l.stop)
	l.watching.Wait()
	l.stopCounting()
	l.listener.Close()
	l.probe.Close()
	for _, q := range l.queues {
		q.close()
	}
	l.firewall.close()
	_ = unix.Close(l.attachment)
}
