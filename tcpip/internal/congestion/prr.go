//go:build ignore

package congestion

// prr is proportional rate reduction (RFC 6937): it brings the window down
// over a round trip, so that the sender neither falls silent nor bursts.
type prr struct {
	flight          int // RecoverFS
	delivered, sent int // since the episode began
}

// window returns the congestion window after an ACK. As in Linux, it regains
// lost ground only on a safe ACK: one that shows progress and no new loss.
func (p *prr) window(inFlight, ssthresh, delivered, mss int, safe bool) int {
	p.delivered += delivered
	var allowed int
	if inFlight > ssthresh {
		allowed = p.delivered*ssthresh/max(p.flight, ssthresh) - p.sent
	} else {
		if allowed = max(p.delivered-p.sent, delivered); safe {
			allowed += mss
		}
		allowed = min(allowed, ssthresh-inFlight)
	}
	if p.sent == 0 {
		allowed = max(allowed, mss) // the fast retransmit
	}
	return max(inFlight+max(allowed, 0), mss)
}
