package forward

type counter uint8

// forward is the verdict on a frame that there is no reason to drop.
const forward counter = 0

const (
	received counter = iota + 1
	sent
	local

	dropBadRing
	dropMalformed
	dropSpoofed
	dropForbidden
	dropSegmentation
	dropNotForUs
	dropOwnerAway
	dropRingFull
	dropLinkFull
	dropARPFlood
	counters
)

var counterNames = [counters]string{
	received: "received", sent: "sent", local: "local",
	dropBadRing: "drop_bad_ring", dropMalformed: "drop_malformed", dropSpoofed: "drop_spoofed",
	dropForbidden: "drop_forbidden", dropSegmentation: "drop_segmentation", dropNotForUs: "drop_not_for_us",
	dropOwnerAway: "drop_owner_away", dropRingFull: "drop_ring_full", dropLinkFull: "drop_link_full", dropARPFlood: "drop_arp_flood",
}

// TakeCounters returns what has been counted since the last call.
func (f *Forwarder) TakeCounters() map[string]uint64 {
	taken := map[string]uint64{}
	for c, count := range f.counts {
		if count > 0 {
			taken[counterNames[c]] = count
		}
	}
	clear(f.counts[:])
	return taken
}
