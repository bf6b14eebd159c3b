package capture

import "net/netip"

// A Filter takes the frames that meet all of its conditions. The zero value takes every frame.
type Filter struct {
	// Host holds the source or the destination of an IP or ARP packet.
	Host netip.Prefix `json:"host,omitzero"`
	// Port is the source or the destination of a TCP or UDP packet.
	Port uint16 `json:"port,omitzero"`
}

func (f Filter) takes(frame []byte) bool {
	if f == (Filter{}) {
		return true
	}
	o := dissect(frame)
	if f.Host.IsValid() && !f.Host.Contains(o.src) && !f.Host.Contains(o.dst) {
		return false
	}
	return f.Port == 0 || len(o.transport) >= 4 && (be.Uint16(o.transport) == f.Port || be.Uint16(o.transport[2:]) == f.Port)
}
