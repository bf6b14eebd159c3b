//go:build !linux

package loopback

import (
	"errors"
	"net/netip"
)

// Other systems get one socket for each address, which needs none of these.

func bindToLoopback(int) error           { return errors.ErrUnsupported }
func reportDestinations(int)             {}
func parseDestination([]byte) netip.Addr { return netip.Addr{} }
func sourceMessage(netip.Addr) []byte    { return nil }
