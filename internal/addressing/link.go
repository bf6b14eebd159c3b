package addressing

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/duet/duet/internal/addressing/arpprobe"
	"github.com/duet/duet/nic/driver"
)

// SetLink says that the stacks have a link, which is the first or a new one, or that its state has changed.
func (m *Machine) SetLink(state driver.State) {
	if m.client != nil {
		m.client.SetMAC(state.MAC)
		m.client.RepeatRenewal() // It may have been lost with the last link.
	} else if m.socket != nil && !m.linked {
		m.client = m.newDHCPClient(state.MAC)
	}
	reconnected := state.ReconnectedSince(m.link)
	if reconnected || state.Down && !m.link.Down {
		m.restartProbes()
	}
	if reconnected && m.client != nil {
		m.client.Reconnect()
	}
	m.linked, m.link = true, state
	m.Wake()
}

// restartProbes begins the unfinished checks again, since their probes may have been lost, or sent to another network.
func (m *Machine) restartProbes() {
	for addr, check := range m.probes {
		if check.Result == arpprobe.Pending {
			m.beginProbe(addr)
		}
	}
}

// LogLinkChange logs what an operator would want to know of a link's change from one state to another. The first is
// zero for a link that has just been opened.
func LogLinkChange(logger *slog.Logger, link string, from, to driver.State) {
	first := from == driver.State{}
	switch {
	case to.Down && first:
		logger.Info("duet: the link has no carrier yet", "link", link)
	case to.Down && !from.Down:
		logger.Warn("duet: the link is down or has lost its carrier; connections wait for it", "link", link)
	case !to.Down && from.Down:
		logger.Info("duet: the link has a carrier", "link", link)
	}
	if !first && to.Interface != from.Interface {
		logger.Info("duet: the interface has been renamed; use the new name from the next start", "link", link, "name", to.Interface)
	}
	if !first && to.Info != from.Info {
		logger.Info("duet: the link's settings have changed", "link", link, "mac", to.MAC.String(), "mtu", to.MTU,
			"checksum", to.Checksum, "segmentation", to.Segmentation)
	}
}

// LogLinkMode logs the mode in which a link or its holder has opened the device, if its driver has several.
func LogLinkMode(logger *slog.Logger, link string, opened io.Closer) {
	if mode, ok := opened.(fmt.Stringer); ok {
		logger.Info("duet: the link is open", "link", link, "mode", mode.String())
	}
}
