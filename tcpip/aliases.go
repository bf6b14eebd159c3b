package tcpip

import "github.com/duet/duet/internal/addressing/netconf"

// A Route says how to reach some addresses.
type Route = netconf.Route

// A Network is what a stack was given and has learnt.
type Network = netconf.Network
