package libos

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/duet/duet/internal/system/kernelsocket"
	"github.com/duet/duet/libos/internal/loopback"
	"github.com/duet/duet/libos/internal/shm"
)

var errNeedsLink = errors.New("the destination cannot be reached without the link")

// dialLoopback dials as a stack with these settings would, or returns errNeedsLink if that stack would use its link.
func dialLoopback(ctx context.Context, s *settings, streams *shm.Group, network, address string) (net.Conn, error) {
	if strings.HasPrefix(network, "unix") {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	if address == "" || !isTCP(network) && !isUDP(network) {
		return nil, errNeedsLink
	}
	var skippedServer atomic.Bool
	servers := nameServers{given: s.dns, dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		server, _ := netip.ParseAddrPort(address)
		if !isLoopbackTarget(server.Addr()) || len(s.dns) == 0 && s.learnsNameServers() {
			skippedServer.Store(true)
			return nil, errNeedsLink
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	targets, err := resolve(ctx, servers.resolver(), network, address)
	// Where DNS comes before /etc/hosts, a skipped server might have given another address, but never for localhost (RFC 6761 section 6.3).
	host, _, _ := net.SplitHostPort(address)
	doubtful := skippedServer.Load() && (err != nil || !strings.EqualFold(strings.TrimSuffix(host, "."), "localhost"))
	if doubtful || slices.ContainsFunc(targets, func(target netip.AddrPort) bool { return !isLoopbackTarget(target.Addr()) }) {
		return nil, errNeedsLink
	}
	if err != nil {
		err = dialError(network, err)
		servers.correctError(err)
		return nil, err
	}
	return dialInOrder(targets, func(target netip.AddrPort) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(kernelsocket.Context(ctx), network, target.String())
		return loopback.Wrap(c, network, streams), err
	})
}

// learnsNameServers reports whether the network or netd may supply name servers in place of those in /etc/resolv.conf.
func (s *settings) learnsNameServers() bool { return s.network.SLAAC || s.link.kind == sharedLink }
