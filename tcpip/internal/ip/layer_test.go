package ip

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/sibling"
)

func newLayer(addr string, routes ...Route) *Layer {
	l, drops := new(Layer), new(drop.Counts)
	l.Init(Config{
		Role: RoleDedicated, Addrs: []netip.Prefix{netip.MustParsePrefix(addr)}, Routes: routes,
		Clock: new(clock.Clock), Siblings: new(sibling.NewDispatcher(nil, drops)), Drops: drops,
	})
	l.clock.Set(clock.Instant(time.Minute))
	return l
}

func TestProtectedNeighboursThatFallIdleGiveWay(t *testing.T) {
	l, next := newLayer("198.18.0.1/16"), netip.MustParseAddr("198.18.1.0")
	add := func(count int, busy bool) {
		for range count {
			if n := l.Neighbours.entry(next); busy {
				n.confirmedAt = l.clock.Now()
			}
			next = next.Next()
		}
	}
	add(2*MaxNeighbours, true)
	l.clock.Set(l.clock.Now().Add(BusyFor))
	add(MaxNeighbours, false)
	add(1, true)
	latecomer := next.Prev()
	add(2*MaxNeighbours, false)
	assert.Contains(t, l.Neighbours.byAddr, latecomer)
}

func TestAGivenRouterThatDisownsItsRoleCostsNothing(t *testing.T) {
	router := netip.MustParseAddr("fe80::fe")
	l := newLayer("2001:2::1/64", Route{To: netip.MustParsePrefix("::/0"), Via: router})
	assert.Zero(t, testing.AllocsPerRun(100, func() { l.adverts.forgetRouter(router) }))
}
