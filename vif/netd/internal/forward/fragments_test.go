package forward

import (
	"net/netip"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// IPv4 has few enough identifiers to cover a good part of them.
func TestUnfinishedDatagramsCatchNobodyElsesFragments(t *testing.T) {
	r := newRig(t, true)
	r.attachThree()
	suspect, honest := r.ends[0], r.ends[1]
	bait := local4(fragment(udp(at(shared, suspectPort), at(shared, suspectPort), pattern(8)), 0, 8))
	for range 8000 {
		suspect.send(bait)
	}
	datagram := udp(at(shared, honestPort), at(shared, honestPort), []byte("a secret"))
	for range 200 {
		honest.send(local4(fragment(datagram, 0, 8)))
		honest.send(local4(fragment(datagram, 8, 16)))
		require.Empty(t, suspect.got())
		require.Len(t, honest.got(), 1)
	}
}

func TestAProgramCannotCrowdOutFragmentsFromTheWire(t *testing.T) {
	onEachFamily(t, func(t *testing.T, peer, shared, _ netip.Addr) {
		r := newRig(t, true)
		r.attachThree()
		datagram := udp(at(peer, 9), at(shared, honestPort), pattern(2000))
		r.arrive(inward(fragment(datagram, 0, 1200)))
		unfinished := local4(fragment(udp(at(shared, suspectPort), at(shared, suspectPort), pattern(60000)), 0, 56000))
		for range 100 {
			r.ends[0].send(unfinished)
		}
		r.arrive(inward(fragment(datagram, 1200, 2008)))
		assert.Equal(t, pattern(2000), only[*layers.UDP](t, r.ends[1].got()).Payload)
	})
}

// IPv6 does not count its header, so its longest packet is longer than a ring's longest frame.
func TestTheLongestDatagramBreaksNoRing(t *testing.T) {
	const fits = nic.MaxSuperFrame - nic.HeaderLen - wire.IPv6Len
	for size, delivered := range map[int]int{fits: 1, fits + 1: 0, 0xffff: 0} {
		r := newRig(t, true)
		r.attachThree()
		local := udp(at(shared6, suspectPort), at(shared6, honestPort), pattern(size-wire.UDPLen))
		r.ends[0].send(local4(fragment(local, 0, 32768)))
		r.ends[0].send(local4(fragment(local, 32768, size)))
		assert.Len(t, r.ends[1].got(), delivered)
		remote := udp(at(peer6, 9), at(shared6, honestPort), pattern(size-wire.UDPLen))
		r.arrive(inward(fragment(remote, 0, 32768)), inward(fragment(remote, 32768, size)))
		assert.Len(t, r.ends[1].got(), delivered)
	}
}
