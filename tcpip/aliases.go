package tcpip

import "github.com/duet/duet/internal/addressing/netconf"

// A Route says how to reach some addresses.
type Route = netconf.Route
