//go:build !linux

package hostnet

import (
	"errors"
	"net/netip"
)

// A Follower keeps an observer in step with one interface of the kernel's.
type Follower struct{}

// Follow fails, except on Linux.
func Follow(string, Observer) (*Follower, error) {
	return nil, errors.New("only Linux lends its addresses; use DUET_LINK=local")
}

// Close does nothing.
func (*Follower) Close() {}

// Reaches is false.
func (*Follower) Reaches(netip.Addr) bool { return false }

// Solicit does nothing.
func (*Follower) Solicit(netip.Addr) {}
