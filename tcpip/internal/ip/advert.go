//go:build ignore

package ip

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// Bounds on what advertisements can add. Beyond them, what came first stays.
const (
	maxAdvertisedAddrs  = 16
	maxAdvertisedRoutes = 64 // default routes and prefixes on the link among them
	maxNameServers      = 8
)

const (
	// Solicitations back off between these, for as long as no router answers (RFC 7559).
	minSolicitInterval = 4 * time.Second
	maxSolicitInterval = time.Hour
	// Advertisements are limited, since one that changes a route costs a pass over every neighbour.
	advertInterval = 20 * time.Millisecond
	advertBurst    = 100
	// safeLifetime is as far as an advertisement can cut an address's life (RFC 4862 section 5.5.3).
	safeLifetime = 2 * time.Hour
)

// adverts is what a stack has from routers, other than addresses.
type adverts struct {
	routes  []advertisedRoute
	servers []nameServer

	limit           rateLimit
	solicitAt       Instant
	solicitInterval time.Duration
}

type advertisedRoute struct {
	Route
	preference int8
	until      Instant
	silentAt   Instant // when its router last failed to answer, or zero
}

type nameServer struct {
	addr  netip.Addr
	until Instant
}

func (s *Stack) autoconfigures() bool { return s.config.Autoconfigure && s.config.Role.ManagesAddrs() }

func (s *Stack) endOf(lifetime time.Duration) Instant {
	if lifetime == wire.Forever {
		return Never
	}
	return s.now.add(lifetime)
}

// inputAdvert follows RFC 4861 sections 6.1.2 and 6.3.4.
func (s *Stack) inputAdvert(packet *ipPacket, a *arrival) {
	if !s.autoconfigures() {
		s.drop(DropUnsupported)
		return
	}
	advert, ok := wire.ParseAdvert(packet.payload)
	if !ok || !packet.src.IsLinkLocalUnicast() {
		s.drop(DropMalformed)
		return
	}
	// Only where it lands, so that siblings all take the same ones.
	if !a.passed && !s.net.adverts.limit.allows(s.now, advertInterval, advertBurst) {
		s.drop(DropTableFull)
		return
	}
	s.passToAll(a)
	if advert.MTU >= minMTU6 && advert.MTU <= s.link.MTU {
		s.advertisedMTU = advert.MTU
	}
	for _, r := range advert.Routes {
		s.learnRoute(Route{To: r.To, Via: packet.src}, r.Preference, r.Lifetime)
	}
	for _, p := range advert.Prefixes {
		s.learnPrefix(p)
	}
	for _, server := range advert.Servers {
		s.learnServer(server)
	}
	if advert.Routes[0].Lifetime > 0 {
		s.net.adverts.solicitAt = Never
	}
	s.net.refresh()
	if advert.MAC != (nic.MAC{}) {
		s.neighbour(packet.src).learn(advert.MAC)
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

func (s *Stack) learnRoute(r Route, preference int8, lifetime time.Duration) {
	ads := &s.net.adverts
	same := func(old advertisedRoute) bool { return old.Route == r }
	ads.routes = renew(ads.routes, advertisedRoute{Route: r, preference: preference, until: s.endOf(lifetime)}, same, lifetime == 0, maxAdvertisedRoutes)
}

func (s *Stack) learnServer(server wire.AdvertServer) {
	if ads := &s.net.adverts; wire.IsUnicast(server.Addr) {
		same := func(old nameServer) bool { return old.addr == server.Addr }
		ads.servers = renew(ads.servers, nameServer{server.Addr, s.endOf(server.Lifetime)}, same, server.Lifetime == 0, maxNameServers)
	}
}

// learnPrefix follows RFC 4862 section 5.5.3.
func (s *Stack) learnPrefix(p wire.AdvertPrefix) {
	if addr := p.Prefix.Addr(); !wire.IsUnicast(addr) || addr.IsLinkLocalUnicast() || p.Preferred > p.Valid {
		return
	}
	if p.OnLink {
		s.learnRoute(Route{To: p.Prefix}, 0, p.Valid)
	}
	if !p.Autonomous || p.Prefix.Bits() != 128-identifierBits {
		return
	}
	count := 0
	for i := range s.net.addrs {
		a := &s.net.addrs[i]
		if a.origin != advertised {
			continue
		}
		if count++; a.prefix.Masked() == p.Prefix {
			a.preferredUntil = s.endOf(p.Preferred)
			a.validUntil = max(s.endOf(p.Valid), min(a.validUntil, s.now.add(safeLifetime)))
			return
		}
	}
	a := s.newAddress(s.stableAddr(p.Prefix, 0), advertised)
	if p.Valid > 0 && count < maxAdvertisedAddrs && s.address(a.prefix.Addr()) == nil {
		a.preferredUntil, a.validUntil = s.endOf(p.Preferred), s.endOf(p.Valid)
		s.net.addrs = append(s.net.addrs, a)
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

func (ads *adverts) deadline() Instant {
	at := ads.solicitAt
	for _, r := range ads.routes {
		at = min(at, r.until)
	}
	for _, server := range ads.servers {
		at = min(at, server.until)
	}
	return at
}

// onSilentRouter makes way for another one.
func (s *Stack) onSilentRouter(router netip.Addr) {
	for i := range s.net.adverts.routes {
		if r := &s.net.adverts.routes[i]; r.Via == router {
			r.silentAt = s.now
		}
	}
	s.net.refresh()
}

// forgetRouter is for a neighbour that says it is none (RFC 4861 section 7.2.5).
func (s *Stack) forgetRouter(router netip.Addr) {
	ads := &s.net.adverts
	before := len(ads.routes)
	ads.routes = slices.DeleteFunc(ads.routes, func(r advertisedRoute) bool { return r.Via == router })
	if len(ads.routes) < before {
		s.net.refresh()
	}
}

// solicitRouters starts asking, if the stack needs a router.
func (s *Stack) solicitRouters() {
	if ads := &s.net.adverts; s.autoconfigures() && !ads.hasRouter() {
		ads.solicitAt, ads.solicitInterval = s.now.add(checkDelay), minSolicitInterval
	}
}

func (s *Stack) ageAdverts() {
	ads := &s.net.adverts
	hadRouter := ads.hasRouter()
	ads.routes = slices.DeleteFunc(ads.routes, func(r advertisedRoute) bool { return r.until <= s.now })
	if hadRouter {
		s.solicitRouters() // the last one may have gone
	}
	ads.servers = slices.DeleteFunc(ads.servers, func(server nameServer) bool { return server.until <= s.now })
	if ads.solicitAt > s.now {
		return
	}
	ads.solicitAt = s.now.add(ads.solicitInterval)
	ads.solicitInterval = min(2*ads.solicitInterval, maxSolicitInterval)
	if s.leads() {
		m, from := wire.ND{Type: wire.RouterSolicitation}, s.linkLocalSource()
		if !from.IsUnspecified() { // RFC 4861 section 4.1
			m.MAC = s.link.MAC
		}
		s.sendND(wire.GroupMAC(wire.AllRouters), from, wire.AllRouters, m)
	}
}
