package congestion

// PRR is proportional rate reduction (RFC 6937): it brings the window down
// over a round trip, so that the sender neither falls silent nor bursts.
// Its state lasts for one fast recovery, so the caller keeps it and an idle connection has none.
type PRR struct {
	flight          int // RecoverFS
	delivered, sent int // since the episode began
}

// NewPRR starts a reduction, given the bytes that were in flight before the ACK that showed the loss.
func NewPRR(flight int) PRR { return PRR{flight: flight} }

// OnSent counts n bytes of new or retransmitted data.
func (p *PRR) OnSent(n int) { p.sent += n }

// window returns the congestion window after an ACK. As in Linux, only a safe ACK lets more be sent than was delivered.
func (p *PRR) window(inFlight, ssthresh, delivered, mss int, safe bool) int {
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
