package ip

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/drop"
)

// Bounds on what advertisements can add. Beyond them, what came first stays.
const (
	MaxAdvertisedAddrs  = 16
	MaxAdvertisedRoutes = 64 // default routes and prefixes on the link among them
	MaxNameServers      = 8
)

const (
	// Solicitations back off between these, for as long as no router answers (RFC 7559).
	minSolicitInterval = 4 * time.Second
	maxSolicitInterval = time.Hour
	// AdvertInterval and AdvertBurst limit advertisements, since one that changes a route costs a pass over every neighbour.
	AdvertInterval = 20 * time.Millisecond
	AdvertBurst    = 100
	// safeLifetime is as far as an advertisement can cut an address's life (RFC 4862 section 5.5.3).
	safeLifetime = 2 * time.Hour
)

// adverts solicits and follows router advertisements, and keeps their routes and name servers.
type adverts struct {
	layer   *Layer
	routes  []advertisedRoute
	servers []nameServer

	limit           clock.RateLimit
	solicitAt       clock.Instant
	solicitInterval time.Duration
}

type advertisedRoute struct {
	Route
	preference int8
	until      clock.Instant
	silentAt   clock.Instant // when its router last failed to answer, or zero
}

type nameServer struct {
	addr  netip.Addr
	until clock.Instant
}

func (ads *adverts) enabled() bool {
	return ads.layer.Addrs.autoconfigure && ads.layer.role.ManagesAddrs()
}

func endOf(lifetime time.Duration, now clock.Instant) clock.Instant {
	if lifetime == wire.Forever {
		return clock.Never
	}
	return now.Add(lifetime)
}

// input follows RFC 4861 sections 6.1.2 and 6.3.4.
func (ads *adverts) input(p *Packet) {
	l := ads.layer
	if !ads.enabled() {
		l.drops.Add(drop.Unsupported)
		return
	}
	advert, ok := wire.ParseAdvert(p.Payload)
	if !ok || !p.Src.IsLinkLocalUnicast() {
		l.drops.Add(drop.Malformed)
		return
	}
	// Only the sibling that the frame landed on applies the limit, so that all take the same advertisements.
	if !p.Passed && !ads.limit.Allows(l.clock.Now(), AdvertInterval, AdvertBurst) {
		l.drops.Add(drop.TableFull)
		return
	}
	l.siblings.PassToAll(&p.Arrival)
	l.setAdvertisedMTU(advert.MTU)
	for _, r := range advert.Routes {
		ads.learnRoute(Route{To: r.To, Via: p.Src}, r.Preference, r.Lifetime)
	}
	for _, prefix := range advert.Prefixes {
		ads.learnPrefix(prefix)
	}
	for _, server := range advert.Servers {
		ads.learnServer(server)
	}
	if advert.Routes[0].Lifetime > 0 {
		ads.solicitAt = clock.Never
	}
	l.refresh()
	if advert.MAC != (nic.MAC{}) {
		l.Neighbours.entry(p.Src).learn(advert.MAC)
	}
}

// renew replaces or adds the item that same finds, within a bound, or removes it if it has ended.
func renew[T any](list []T, item T, same func(T) bool, ended bool, bound int) []T {
	switch i := slices.IndexFunc(list, same); {
	case ended:
		return slices.DeleteFunc(list, same)
	case i >= 0:
		list[i] = item
	case len(list) < bound:
		return append(list, item)
	}
	return list
}

func (ads *adverts) learnRoute(r Route, preference int8, lifetime time.Duration) {
	same := func(old advertisedRoute) bool { return old.Route == r }
	route := advertisedRoute{Route: r, preference: preference, until: endOf(lifetime, ads.layer.clock.Now())}
	ads.routes = renew(ads.routes, route, same, lifetime == 0, MaxAdvertisedRoutes)
}

func (ads *adverts) learnServer(server wire.AdvertServer) {
	if wire.IsUnicast(server.Addr) {
		same := func(old nameServer) bool { return old.addr == server.Addr }
		ads.servers = renew(ads.servers, nameServer{server.Addr, endOf(server.Lifetime, ads.layer.clock.Now())}, same, server.Lifetime == 0, MaxNameServers)
	}
}

// learnPrefix follows RFC 4862 section 5.5.3.
func (ads *adverts) learnPrefix(p wire.AdvertPrefix) {
	if addr := p.Prefix.Addr(); !wire.IsUnicast(addr) || addr.IsLinkLocalUnicast() || p.Preferred > p.Valid {
		return
	}
	if p.OnLink {
		ads.learnRoute(Route{To: p.Prefix}, 0, p.Valid)
	}
	if p.Autonomous && p.Prefix.Bits() == 128-identifierBits {
		ads.layer.Addrs.learnPrefix(p)
	}
}

// bestFirst puts routers that answer before those that do not, which take
// turns (RFC 4861 section 6.3.6), and then goes by preference (RFC 4191 section 3.2).
func (ads *adverts) bestFirst() (routes []Route) {
	slices.SortStableFunc(ads.routes, func(a, b advertisedRoute) int {
		return cmp.Or(a.Via.BitLen()-b.Via.BitLen(), cmp.Compare(a.silentAt, b.silentAt), int(b.preference-a.preference))
	})
	for _, r := range ads.routes {
		routes = append(routes, r.Route)
	}
	return routes
}

func (ads *adverts) serverAddrs() (addrs []netip.Addr) {
	for _, server := range ads.servers {
		addrs = append(addrs, server.addr)
	}
	return addrs
}

func (ads *adverts) hasRouter() bool {
	return slices.ContainsFunc(ads.routes, func(r advertisedRoute) bool { return r.To.Bits() == 0 })
}

func (ads *adverts) deadline() clock.Instant {
	at := ads.solicitAt
	for _, r := range ads.routes {
		at = min(at, r.until)
	}
	for _, server := range ads.servers {
		at = min(at, server.until)
	}
	return at
}

// onSilentRouter puts a router that has not answered behind the others.
func (ads *adverts) onSilentRouter(router netip.Addr) {
	for i := range ads.routes {
		if r := &ads.routes[i]; r.Via == router {
			r.silentAt = ads.layer.clock.Now()
		}
	}
	ads.layer.refresh()
}

// forgetRouter is for a neighbour that says it is not a router (RFC 4861 section 7.2.5).
func (ads *adverts) forgetRouter(router netip.Addr) {
	before := len(ads.routes)
	ads.routes = slices.DeleteFunc(ads.routes, func(r advertisedRoute) bool { return r.Via == router })
	if len(ads.routes) < before {
		ads.layer.refresh()
	}
}

// solicit starts asking for a router, if the stack needs one.
func (ads *adverts) solicit() {
	if ads.enabled() && !ads.hasRouter() {
		ads.solicitAt, ads.solicitInterval = ads.layer.clock.Now().Add(checkDelay), minSolicitInterval
	}
}

// age ends lifetimes, and sends a solicitation if one is due.
func (ads *adverts) age() {
	l, now, hadRouter := ads.layer, ads.layer.clock.Now(), ads.hasRouter()
	ads.routes = slices.DeleteFunc(ads.routes, func(r advertisedRoute) bool { return r.until <= now })
	if hadRouter {
		ads.solicit() // the last one may have gone
	}
	ads.servers = slices.DeleteFunc(ads.servers, func(server nameServer) bool { return server.until <= now })
	if ads.solicitAt > now {
		return
	}
	ads.solicitAt = now.Add(ads.solicitInterval)
	ads.solicitInterval = min(2*ads.solicitInterval, maxSolicitInterval)
	if l.siblings.IsFirst() {
		m, from := wire.ND{Type: wire.RouterSolicitation}, l.Addrs.LinkLocal()
		if !from.IsUnspecified() { // RFC 4861 section 4.1
			m.MAC = l.Link.info.MAC
		}
		l.Neighbours.sendND(wire.GroupMAC(wire.AllRouters), from, wire.AllRouters, m)
	}
}
