package control

import (
	"encoding/binary"
	"net/netip"
)

// QueueOf picks one of a number of queues for a flow. A forwarder's loop
// applies it to those of an application's queues that it serves.
func QueueOf(localPort uint16, remote netip.AddrPort, queues int) int {
	const golden = 0x9e3779b97f4a7c15
	addr := remote.Addr().As16()
	hash := (binary.BigEndian.Uint64(addr[:])*golden ^ binary.BigEndian.Uint64(addr[8:])) * golden
	hash = (hash>>32 ^ hash<<32 ^ uint64(remote.Port())<<16 ^ uint64(localPort)) * golden
	return int(hash >> 32 * uint64(queues) >> 32)
}
