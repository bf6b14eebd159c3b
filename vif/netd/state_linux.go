package netd

import (
	"encoding/json"
	"fmt"
	"net/netip"

	"github.com/duet/duet/vif/netd/internal/folder"
	"github.com/duet/duet/vif/netd/internal/registry"
)

const stateVersion = 1

// savedState is the content of netd.state, which a keeper leaves for the next.
type savedState struct {
	Version int               `json:"version"`
	Addr    netip.Addr        `json:"addr"`
	Tenants []registry.Tenant `json:"tenants"`
}

// A stateFile saves the registry in netd's folder.
type stateFile struct {
	*common
	folder   *folder.Folder
	registry *registry.Registry
	network  *network
	failed   bool // The last save failed, and that has been logged.
}

// save is called under the keeper's lock, before a program is told of a change.
func (sf *stateFile) save() {
	state := savedState{Version: stateVersion, Addr: sf.network.identifyingAddr()}
	for t := range sf.registry.Tenants() {
		state.Tenants = append(state.Tenants, *t)
	}
	data, err := json.Marshal(state)
	if err == nil {
		err = sf.folder.WriteState(append(data, '\n'))
	}
	if err != nil && !sf.failed {
		sf.log.Error("cannot save the leases; if netd restarts, connections may be reset", "cause", err)
	}
	sf.failed = err != nil
}

func (sf *stateFile) load() (state savedState, err error) {
	data, err := sf.folder.ReadState()
	if err == nil {
		err = json.Unmarshal(data, &state)
	}
	if err == nil && state.Version != stateVersion {
		err = fmt.Errorf("netd.state has version %d, and this netd reads %d", state.Version, stateVersion)
	}
	return state, err
}
