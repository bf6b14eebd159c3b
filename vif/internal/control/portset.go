package control

import "math/bits"

// A PortSet has a bit for each port, so that any set fits a message. Nil is the empty set.
type PortSet []byte

// PortSetSize is the length of a set that has the highest port.
const PortSetSize = 1 << 16 / 8

// AllPorts returns the set of every port.
func AllPorts() (all PortSet) {
	all.Add(0, 1<<16)
	return all
}

// Add adds count ports, from first up.
func (s *PortSet) Add(first uint16, count int) {
	for port := int(first); port < int(first)+count; port++ {
		s.grow(port/8 + 1)
		(*s)[port/8] |= 1 << (port % 8)
	}
}

// AddSet adds all the ports of another set.
func (s *PortSet) AddSet(other PortSet) {
	s.grow(len(other))
	for i, b := range other {
		(*s)[i] |= b
	}
}

func (s *PortSet) grow(size int) {
	if missing := size - len(*s); missing > 0 {
		*s = append(*s, make([]byte, missing)...)
	}
}

// Has reports whether the set has a port.
func (s PortSet) Has(port uint16) bool { return int(port/8) < len(s) && s[port/8]&(1<<(port%8)) != 0 }

// List returns the ports in ascending order.
func (s PortSet) List() (ports []uint16) {
	for i, b := range s {
		for ; b != 0; b &= b - 1 {
			ports = append(ports, uint16(8*i+bits.TrailingZeros8(b)))
		}
	}
	return ports
}

// SplitPorts divides ports into a list of up to MaxPorts, which every release reads, and a set of the rest.
func SplitPorts(ports []uint16) (listed []uint16, rest PortSet) {
	count := min(len(ports), MaxPorts)
	for _, port := range ports[count:] {
		rest.Add(port, 1)
	}
	return ports[:count:count], rest
}
