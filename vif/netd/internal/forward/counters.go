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
	dropFragment
	dropNoSocket
	dropUnsupported
	counters
)

var counterNames = [counters]string{
	received: "received", sent: "sent", local: "local",
	dropBadRing: "drop_bad_ring", dropMalformed: "drop_malformed", dropSpoofed: "drop_spoofed",
	dropForbidden: "drop_forbidden", dropSegmentation: "drop_segmentation", dropNotForUs: "drop_not_for_us",
	dropOwnerAway: "drop_owner_away", dropRingFull: "drop_ring_full", dropLinkFull: "drop_link_full", dropARPFlood: "drop_arp_flood",
	dropFragment: "drop_fragment", dropNoSocket: "drop_no_socket", dropUnsupported: "drop_unsupported",
}

type tally [counters]uint64

// take adds the tally to totals, and starts it afresh.
func (t *tally) take(totals map[string]uint64) {
	for c, count := range t {
		if count > 0 {
			totals[counterNames[c]] += count
		}
	}
	clear(t[:])
}

// drop counts a frame that came from app, or was meant for it. app may be nil.
func (f *Forwarder) drop(app *App, reason counter) {
	f.counts[reason]++
	if app != nil {
		app.drops[reason]++
	}
}

// TakeCounters returns what has been counted since the last call.
func (f *Forwarder) TakeCounters() map[string]uint64 {
	taken := map[string]uint64{}
	f.counts.take(taken)
	f.state.takeDrops(taken)
	return taken
}

// TakeDrops adds to totals the program's share of the drops since the last call.
func (a *App) TakeDrops(totals map[string]uint64) { a.drops.take(totals) }

// HasDrops reports whether TakeDrops would add anything.
func (a *App) HasDrops() bool { return a.drops != tally{} }
