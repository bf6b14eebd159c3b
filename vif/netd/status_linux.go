package netd

import (
	"maps"
	"net/netip"
	"os"

	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

func (k *keeper) addrOf(t *registry.Tenant) netip.Prefix {
	if t.Addr.IsValid() {
		return netip.PrefixFrom(t.Addr, k.config.Addr.Bits())
	}
	return k.config.Addr
}

func (k *keeper) status() Status {
	k.mu.Lock()
	defer k.mu.Unlock()
	status := Status{Netd: ServerStatus{
		Link: k.setup.Link.String(), Addr: k.config.Addr, MAC: k.info.MAC.String(), MTU: k.info.MTU,
		KeeperPID: os.Getpid(), ForwarderPID: k.forwarderPID, Restarts: k.restarts, Upgrades: k.upgraded, Loops: k.loops,
		Counters: maps.Clone(k.counters), VFs: []VFStatus{},
	}}
	for _, v := range k.vfs {
		entry := VFStatus{Link: v.name.String()}
		if t := k.lessee(v); t != nil {
			entry.Holder, entry.HolderPID = t.Name, t.PID
		}
		status.Netd.VFs = append(status.Netd.VFs, entry)
	}
	for t := range k.registry.Tenants() {
		app := AppStatus{
			Name: t.Name, Addr: k.addrOf(t).Addr(), Mode: "shared", PID: t.PID, UID: t.UID,
			Dedicated: t.Addr.IsValid(), Ports: []string{}, Ephemeral: t.Ephemeral(), Drops: map[string]uint64{},
		}
		if s := k.sessions[t.Slot]; s != nil {
			maps.Copy(app.Drops, s.drops)
		}
		if app.Auto = t.Auto; t.VF != "" {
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
