//go:build dpdk && linux && cgo

package dpdk

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/netdev"
)

// watchPeriod is how long a change of the device may go unnoticed.
const watchPeriod = 200 * time.Millisecond

// A monitor publishes a link's state, and turns the loss of its device into an error on every queue.
type monitor struct {
	link    *link
	kernel  *netdev.Watcher // nil unless the profile has a kernel interface
	stop    chan struct{}
	running sync.WaitGroup
}

func startMonitor(l *link) *monitor {
	m := &monitor{link: l, stop: make(chan struct{})}
	if probe := l.port.profile.kernel; probe != nil {
		m.kernel = probe.Watch(m.followKernel)
	} else {
		m.followPort()
	}
	m.running.Go(m.run)
	return m
}

func (m *monitor) run() {
	ticker := time.NewTicker(watchPeriod)
	defer ticker.Stop()
	port := m.link.port
	for {
		select {
		case <-m.stop:
			return
		case <-ticker.C:
		}
		if port.isLost() {
			m.link.fail(fmt.Errorf("dpdk:%s was reset or removed: %w", port.device.name, unix.ENODEV))
			return
		}
		if port.quirks.needsTimers {
			runTimers()
		}
		if m.kernel == nil {
			m.followPort()
		}
	}
}

// followPort asks the driver.
func (m *monitor) followPort() {
	l := m.link
	l.asking.Lock()
	defer l.asking.Unlock()
	last, _ := l.State()
	state := driver.State{Info: l.port.info, Down: !l.port.hasCarrier(), Reconnects: last.Reconnects}
	state.MAC = l.port.mac()
	if last.Down && !state.Down {
		state.Reconnects++
	}
	l.SetState(state)
}

// followKernel takes the settings of the interface behind a virtual device.
func (m *monitor) followKernel(s netdev.Settings) {
	port := m.link.port
	// On net_af_packet the buffers and the filter follow from the interface. On net_tap, mtu= sets the limit.
	if host := port.profile.hostMAC; host != (nic.MAC{}) && !s.Gone && (s.MTU > port.info.MTU || s.MAC != host) {
		m.link.fail(fmt.Errorf("dpdk:%s: %w", port.device.name, driver.ErrReconfigured))
	}
	s.MTU = min(s.MTU, port.info.MTU)
	m.link.SetState(s.State(port.info))
}

func (m *monitor) close() {
	close(m.stop)
	m.running.Wait()
	m.kernel.Close()
}
