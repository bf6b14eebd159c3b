package netd

import (
	"log/slog"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/orders"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

func loneAddressStack(config netconf.Config) *addressStack {
	nw := &network{common: &common{config: Config{Network: config}, log: slog.New(slog.DiscardHandler)}, setup: new(orders.Setup), forwarders: &forwarders{activePID: 1}}
	_ = nw.start() // a new stack has every port free
	return nw.addressStack
}

func TestDHCPAsksFromTheDeviceThatIsThere(t *testing.T) {
	a := loneAddressStack(netconf.Config{DHCP: true})
	nextAsker := func() net.HardwareAddr {
		for range 100 {
			a.outbox, a.began = nil, a.began.Add(-time.Second)
			a.step()
			for _, frame := range a.outbox {
				if m, ok := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default).Layer(layers.LayerTypeDHCPv4).(*layers.DHCPv4); ok {
					return m.ClientHWAddr
				}
			}
		}
		return nil
	}
	for _, mac := range []nic.MAC{{2, 5: 1}, {2, 5: 2}} {
		a.setLink(driver.State{Info: nic.Info{MAC: mac, MTU: 1500}})
		require.Equal(t, net.HardwareAddr(mac[:]), nextAsker())
	}
}

func TestNobodyCrowdsOutAnothersBroadcastPort(t *testing.T) {
	a := loneAddressStack(netconf.Config{})
	a.network.sessions = map[portmap.Slot]*session{9: {subscription: &control.Subscription{BroadcastPorts: []uint16{60000}}}}
	for slot := range portmap.Slot(3) {
		greedy := new(control.Subscription)
		for i := range uint16(control.MaxPorts) {
			greedy.BroadcastPorts = append(greedy.BroadcastPorts, 1+uint16(slot)*control.MaxPorts+i)
		}
		a.network.sessions[slot+1] = &session{subscription: greedy}
	}
	a.refilter()
	assert.Len(t, a.filter.BroadcastPorts, 3*control.MaxPorts+1)
	assert.True(t, slices.Contains(a.filter.BroadcastPorts, 60000))
}
