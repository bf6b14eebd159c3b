package wire

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/nic"
)

// Forever is the lifetime that never ends.
const Forever = math.MaxUint32 * time.Second

// An Advert is the part of a router advertisement that an end system uses (RFC 4861 section 4.2).
type Advert struct {
	MAC nic.MAC // zero if absent
	MTU int     // zero if absent
	// Routes begin with the default route of the header. The others are of RFC 4191.
	Routes   []AdvertRoute
	Prefixes []AdvertPrefix
	Servers  []AdvertServer
}

// An AdvertRoute leads through the router.
type AdvertRoute struct {
	To         netip.Prefix
	Preference int8 // -1, 0 or 1
	Lifetime   time.Duration
}

// An AdvertPrefix is prefix information (section 4.6.2).
type AdvertPrefix struct {
	Prefix             netip.Prefix
	OnLink, Autonomous bool
	Valid, Preferred   time.Duration
}

// An AdvertServer is a name server (RFC 8106 section 5.1).
type AdvertServer struct {
	Addr     netip.Addr
	Lifetime time.Duration
}

const (
	advertLen = 16

	optionPrefix  = 3
	optionMTU     = 5
	optionRoute   = 24
	optionServers = 25

	reservedPreference = -2
)

func seconds(b []byte) time.Duration { return time.Duration(be.Uint32(b)) * time.Second }
func preference(flags byte) int8     { return int8(flags<<3) >> 6 }

// ParseAdvert decodes an advertisement. It skips options that make no sense.
func ParseAdvert(m ICMP) (a Advert, ok bool) {
	if len(m) < advertLen || m.Type() != RouterAdvertisement || m.Code() != 0 {
		return a, false
	}
	a.Routes = []AdvertRoute{{To: netip.PrefixFrom(netip.IPv6Unspecified(), 0), Lifetime: time.Duration(be.Uint16(m[6:])) * time.Second}}
	if p := preference(m[5]); p != reservedPreference {
		a.Routes[0].Preference = p
	}
	ok = eachNDOption(m[advertLen:], a.take)
	return a, ok && !IsGroup(a.MAC)
}

func (a *Advert) take(option []byte) {
	switch kind, bits := option[0], int(option[2]); {
	case kind == optionSourceMAC && len(option) == 8:
		a.MAC = nic.MAC(option[2:])
	case kind == optionMTU && len(option) == 8:
		a.MTU = int(min(be.Uint32(option[4:]), math.MaxInt32))
	case kind == optionPrefix && len(option) == 32 && bits <= 128:
		a.Prefixes = append(a.Prefixes, AdvertPrefix{
			Prefix: prefixOf(option[16:], bits), OnLink: option[3]&0x80 != 0, Autonomous: option[3]&0x40 != 0,
			Valid: seconds(option[4:]), Preferred: seconds(option[8:]),
		})
	case kind == optionRoute && len(option) <= 24 && bits <= 8*len(option[8:]) && preference(option[3]) != reservedPreference:
		a.Routes = append(a.Routes, AdvertRoute{prefixOf(option[8:], bits), preference(option[3]), seconds(option[4:])})
	case kind == optionServers && len(option)%16 == 8:
		for addr := range slices.Chunk(option[8:], 16) {
			a.Servers = append(a.Servers, AdvertServer{netip.AddrFrom16([16]byte(addr)), seconds(option[4:])})
		}
	}
}

func prefixOf(leading []byte, bits int) netip.Prefix {
	var addr [16]byte
	copy(addr[:], leading)
	return netip.PrefixFrom(netip.AddrFrom16(addr), bits).Masked()
}
