package netd

import (
	"maps"
	"net/netip"
	"os"
	"slices"

	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/operator"
)

func (k *keeper) status() operator.Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	status := operator.Status{Netd: operator.ServerStatus{
		Link: k.network.setup.Link.String(), Addr: k.network.current.First(), Addrs: k.network.current.Addrs, MAC: k.network.link.MAC.String(), MTU: k.network.mtu(),
		KeeperPID: os.Getpid(), ForwarderPID: k.forwarders.activePID, Restarts: k.supervisor.restarts, Upgrades: k.supervisor.upgraded, Loops: k.network.loops,
		Counters: maps.Clone(k.forwarders.counters), VFs: []operator.VFStatus{}, Duplicates: slices.SortedFunc(maps.Keys(k.admission.duplicates), netip.Addr.Compare),
	}}
	for _, v := range k.direct.links {
		entry := operator.VFStatus{Link: v.name.String()}
		if t := k.direct.holderOf(v); t != nil {
			entry.Holder, entry.HolderPID = t.Name, t.PID
		}
		status.Netd.VFs = append(status.Netd.VFs, entry)
	}
	for t := range k.registry.Tenants() {
		network := k.network.forTenant(t)
		app := operator.AppStatus{
			Name: t.Name, Addr: network.First().Addr(), Addrs: network.IPs(), Mode: "shared", PID: t.PID, UID: t.UID,
			Dedicated: t.Addr.IsValid(), Ports: []string{}, Ephemeral: t.Ephemeral(), Drops: map[string]uint64{},
		}
		if s := k.sessions[t.Slot]; s != nil {
			maps.Copy(app.Drops, s.drops)
		}
		app.Auto = t.Auto
		if f := k.finishers.byTenant[t]; f != nil {
			app.Mode, app.Streams = "finishing", f.streams
		} else if t.VF != "" {
			app.Mode = string(control.Direct)
		} else if k.sessions[t.Slot] == nil {
			app.Mode = "absent"
		}
		for _, h := range t.Ports {
			app.Ports = append(app.Ports, h.String())
		}
		status.Apps = append(status.Apps, app)
	}
	return status
}

func (k *keeper) sendStatus(c caller) {
	status := k.status()
	for i := range status.Apps {
		if c.Send(control.Reply{App: &status.Apps[i]}) != nil {
			return
		}
	}
	_ = c.Send(control.Reply{Netd: &status.Netd})
}
