package control

import (
	"net/netip"
	"slices"
)

// MaxPairSize bounds the memory of one OpPair.
const MaxPairSize = 16 << 20

// A Pair asks for memory to share with the program at the far end of a TCP connection.
// The answer has its descriptor once both have asked for the same size, and otherwise none.
type Pair struct {
	Local  netip.AddrPort `json:"local"`
	Remote netip.AddrPort `json:"remote"`
	Size   int            `json:"size"`
}

// An AddrRange includes both of its ends.
type AddrRange struct {
	First netip.Addr `json:"first"`
	Last  netip.Addr `json:"last"`
}

// Contains reports whether addr is in the range.
func (r AddrRange) Contains(addr netip.Addr) bool {
	return r.First.Compare(addr) <= 0 && addr.Compare(r.Last) <= 0
}

// maxRanges keeps a Welcome short. Connections to the addresses that are left out just do not use shared memory.
const maxRanges = 128

// RangesOf joins each run of consecutive addresses.
func RangesOf(addrs []netip.Addr) (ranges []AddrRange) {
	for _, addr := range addrs {
		if last := len(ranges) - 1; last >= 0 && ranges[last].Last.Next() == addr {
			ranges[last].Last = addr
		} else {
			ranges = append(ranges, AddrRange{addr, addr})
		}
	}
	return slices.Clip(ranges[:min(len(ranges), maxRanges)])
}
