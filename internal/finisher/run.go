package finisher

import (
	"context"
	"errors"
	"net/netip"

	"github.com/duet/duet/internal/connmem"
	"github.com/duet/duet/internal/tcpip"
	"github.com/duet/duet/nic"
)

// ErrHandOn, as the cause of the end of [Run]'s context, leaves the unfinished streams in Config.Memory.
var ErrHandOn = errors.New("the streams are handed on")

// Config describes the network of the program that has ended.
type Config struct {
	Addrs     []netip.Prefix
	Routes    []tcpip.Route
	Borrowed  bool
	Sharing   tcpip.Sharing
	LeasedMTU int
	Memory    *connmem.Memory
	Limit     int
	Allow     func(local netip.AddrPort) bool
	Solicit   func(netip.Addr)
	Changes   <-chan func(*tcpip.Stack)
	Ports     func(inUse []uint16)
}

// Run finishes the streams that are recorded in descriptors.
func Run(ctx context.Context, link nic.Link, config Config, descriptors ...[]int) error { return nil }
