package rss

import (
	"encoding/binary"
	"net/netip"
)

// minKeyLen covers the longest input, two IPv6 addresses and ports, and the hash's four bytes.
const minKeyLen = 2*16 + 2*2 + 4

// Fields are the parts of a segment that a device hashes.
type Fields uint8

const (
	// Unknown is any other choice.
	Unknown Fields = iota
	// Addrs are the source and destination address.
	Addrs
	// AddrsAndPorts adds both ports.
	AddrsAndPorts
)

// A Table describes a device that uses the Toeplitz hash. The zero value knows nothing.
// netd sends it to programs as JSON, so the fields' names and the values of [Fields] must stay.
type Table struct {
	Key []byte
	// Indirection has a queue for each remainder of the hash.
	Indirection []uint32
	IPv4, IPv6  Fields
	// Queues is how many the link has.
	Queues int
}

// QueueOf implements driver.Steerer.
func (t *Table) QueueOf(local, remote netip.AddrPort) (queue int, known bool) {
	if t.Queues == 1 {
		return 0, true
	}
	from, to := remote.Addr().As16(), local.Addr().As16()
	fields, skipped := t.IPv6, 0
	if remote.Addr().Unmap().Is4() {
		fields, skipped = t.IPv4, 12
	}
	if fields == Unknown || len(t.Key) < minKeyLen || len(t.Indirection) == 0 {
		return 0, false
	}
	input := append(append(make([]byte, 0, minKeyLen), from[skipped:]...), to[skipped:]...)
	if fields == AddrsAndPorts {
		input = binary.BigEndian.AppendUint32(input, uint32(remote.Port())<<16|uint32(local.Port()))
	}
	if entry := t.Indirection[toeplitz(t.Key, input)%uint32(len(t.Indirection))]; entry < uint32(t.Queues) {
		return int(entry), true
	}
	return 0, false
}

// toeplitz adds up, for each bit that is set in input, the 32 bits of key that start at the same place.
func toeplitz(key, input []byte) (hash uint32) {
	window := uint64(binary.BigEndian.Uint32(key))
	for i, b := range input {
		window = window<<8 | uint64(key[i+4])
		for bit := range 8 {
			hash ^= uint32(window>>(bit+1)) * uint32(b>>bit&1)
		}
	}
	return hash
}
