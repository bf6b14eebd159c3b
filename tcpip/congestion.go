package tcpip

import "math"

// A congestionControl sizes the congestion window, in bytes. It is told of
// losses; finding and mending them is the job of a lossRecovery.
type congestionControl interface {
	window() int
	sawLoss() bool
	// onAck is told of progress that the window had been holding back.
	onAck(acked, mss int)
	// onLoss starts a loss episode, with flight bytes outstanding.
	onLoss(flight, mss int)
	// onTimeout follows onLoss when the ACKs have stopped altogether.
	onTimeout(mss int)
	// undo takes back the last episode: nothing was lost.
	undo()
	// onIdle is called before sending after a pause.
	onIdle(mss int)
}

// reno is RFC 5681, counting bytes as in RFC 3465.
type reno struct {
	renoWindow
	prior renoWindow
	acked int // towards the next step of congestion avoidance
}

type renoWindow struct{ cwnd, ssthresh int }

// initialWindow is RFC 6928's.
func initialWindow(mss int) int { return min(10*mss, max(2*mss, 14600)) }

func newReno(mss int, handshakeWasLossy bool) *reno {
	r := &reno{renoWindow: renoWindow{cwnd: initialWindow(mss), ssthresh: math.MaxInt}}
	if handshakeWasLossy { // RFC 6928 section 2
		r.cwnd = mss
	}
	return r
}

func (r *reno) window() int   { return r.cwnd }
func (r *reno) sawLoss() bool { return r.ssthresh != math.MaxInt }

func (r *reno) onAck(acked, mss int) {
	if r.cwnd < r.ssthresh {
		// All of it counts, as in Linux: receivers that join segments send few ACKs.
		r.cwnd = min(r.cwnd+acked, r.ssthresh, maxBuffer)
	} else if r.acked += acked; r.acked >= r.cwnd {
		r.acked -= r.cwnd
		r.cwnd = min(r.cwnd+mss, maxBuffer)
	}
}

func (r *reno) onLoss(flight, mss int) {
	r.prior = r.renoWindow
	r.ssthresh = max(min(flight, r.cwnd)/2, 2*mss)
	r.cwnd, r.acked = r.ssthresh, 0
}

func (r *reno) onTimeout(mss int) { r.cwnd = mss }

func (r *reno) undo() { r.cwnd, r.ssthresh = max(r.cwnd, r.prior.cwnd), r.prior.ssthresh }

// onIdle applies RFC 5681 section 4.1.
func (r *reno) onIdle(mss int) { r.cwnd = min(r.cwnd, initialWindow(mss)) }
