package control

import "net/netip"

// NetdStatus describes the server.
type NetdStatus struct {
	Link string `json:"link"`
	// Addr is the first of Addrs, which are shared.
	Addr  netip.Prefix   `json:"addr"`
	Addrs []netip.Prefix `json:"addrs"`
	// Duplicates are the addresses of the pool that another machine had when they were last checked.
	Duplicates []netip.Addr `json:"duplicates,omitzero"`
	MAC        string       `json:"mac"`
	MTU        int          `json:"mtu"`
	KeeperPID  int          `json:"keeper_pid"`
	// ForwarderPID is zero while no forwarder is running.
	ForwarderPID int    `json:"forwarder_pid"`
	Restarts     uint64 `json:"restarts"`
	Upgrades     uint64 `json:"upgrades"`
	// Loops is the number of cores that the forwarder can use.
	Loops int `json:"loops"`
	// Counters has frames forwarded, and frames dropped by reason.
	Counters map[string]uint64 `json:"counters"`
	VFs      []VFStatus        `json:"vfs"`
}

// VFStatus describes a direct link.
type VFStatus struct {
	Link string `json:"link"`
	// Holder is a program's name, and HolderPID its process, while the link is leased.
	Holder    string `json:"holder,omitzero"`
	HolderPID int    `json:"holder_pid,omitzero"`
}

// AppStatus describes a program.
type AppStatus struct {
	Name string `json:"name"`
	// Addr is the first of Addrs.
	Addr  netip.Addr   `json:"addr"`
	Addrs []netip.Addr `json:"addrs"`
	// Mode is "shared", "direct", "absent" for a program that has yet to attach to a restarted keeper, or "finishing"
	// for a finisher.
	Mode      string   `json:"mode"`
	PID       int      `json:"pid"`
	UID       int      `json:"uid"`
	Dedicated bool     `json:"dedicated"`
	Auto      bool     `json:"auto"`
	Ports     []string `json:"ports"`
	// Ephemeral is the number of ports that it has leased for dialling.
	Ephemeral int `json:"ephemeral"`
	// Streams is how many a finisher has yet to finish.
	Streams int `json:"streams,omitzero"`
	// Drops counts, by reason, the dropped frames that it sent or that were meant for it.
	Drops map[string]uint64 `json:"drops"`
}
