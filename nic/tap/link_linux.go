package tap

import (
	"cmp"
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

// drainLimit bounds how long Close waits for the device to take what was flushed.
const drainLimit = 250 * time.Millisecond

type link struct {
	driver.StateVar
	info      nic.Info
	network   vlan.Network
	queues    []*queue
	offered   []nic.Queue // queues, as the user sees them
	probe     *netdev.Probe
	watcher   *netdev.Watcher
	listener  *handover.Listener // nil unless the link was resumed
	closeOnce sync.Once

	counting sync.Mutex
	counters netdev.Counters
	closed   bool
}

// addQueues duplicates the descriptors.
func (l *link) addQueues(descriptors []int) error {
	for _, fd := range descriptors {
		if err := checkAttached(fd); err != nil {
			return err
		}
		// The flag is shared with every process that the descriptor has been through.
		if err := unix.SetNonblock(fd, true); err != nil {
			return os.NewSyscallError("fcntl", err)
		}
		own, err := handover.Duplicate(fd)
		if err != nil {
			return err
		}
		q, err := newQueue(own, nic.MaxSuperFrame+l.network.Overhead())
		if err != nil {
			return err
		}
		l.queues, l.offered = append(l.queues, q), append(l.offered, l.network.Join(q))
	}
	return nil
}

// watch follows the device's MTU, and whether it is up. The queues have room for any MTU. The device's hardware
// address is that of the kernel's end of the wire, and not the link's.
func (l *link) watch() {
	l.SetState(driver.State{Info: l.info})
	l.watcher = l.probe.Watch(func(s netdev.Settings) {
		if !s.Gone { // The queues report that.
			l.SetState(s.State(l.info))
		}
	})
}

func (l *link) Info() nic.Info { return l.info }

func (l *link) Up() bool { return l.probe.Up() && l.queues[0].sleeper.Err() == nil }

func (l *link) Queues() []nic.Queue { return slices.Clone(l.offered) }

// Close also undoes an open that stopped half-way.
func (l *link) Close() (err error) {
	l.closeOnce.Do(func() {
		l.stopCounting()
		l.listener.Close()
		l.watcher.Close()
		l.probe.Close()
		deadline := time.Now().Add(drainLimit)
		for _, q := range l.queues {
			q.drain(deadline)
			err = cmp.Or(q.close(), err)
		}
	})
	return err
}
