package tcpip

import "github.com/duet/duet/internal/wire"

// A lossRecovery works out from ACKs what was lost and what is still in the
// network, and tells the congestion control.
type lossRecovery interface {
	// onAck is called once snd.una has moved by acked. The options go by
	// value: a pointer through an interface would put every segment on the heap.
	onAck(c *Conn, acked int, options wire.TCPOptions)
	onDuplicateAck(c *Conn)
	// onTimeout is called before the sender goes back to snd.una.
	onTimeout(c *Conn)
	// inFlight estimates the bytes in the network.
	inFlight(c *Conn) int

	// hasLost reports whether nextLost has something to send again.
	hasLost() bool
	nextLost(c *Conn) run
	resent(run)
}

const (
	duplicateThreshold    = 3
	maxDuplicateThreshold = 64
)

type episode uint8

const (
	noEpisode episode = iota
	fastRecovery
	timeoutRecovery
)

// renoRecovery is NewReno (RFC 6582). It does not inflate the window, but
// counts a segment as gone for each duplicate ACK, which comes to the same and
// gives limited transmit (RFC 3042) too. It takes back an episode that the
// timestamps show to be needless (RFC 3522, RFC 4015).
type renoRecovery struct {
	recover    seq // an episode ends when this is acknowledged
	duplicates int
	threshold  int
	stamp      uint32 // of the episode's first retransmission
	episode    episode
	undoable   bool
	resend     bool
}

func newRenoRecovery(iss seq) *renoRecovery {
	return &renoRecovery{recover: iss, threshold: duplicateThreshold}
}

func (r *renoRecovery) hasLost() bool        { return r.resend }
func (r *renoRecovery) nextLost(c *Conn) run { return run{c.snd.una, c.snd.nxt} }
func (r *renoRecovery) resent(run)           { r.resend = false }

func (r *renoRecovery) inFlight(c *Conn) int {
	outstanding := c.snd.outstanding()
	if r.duplicates == 0 {
		return outstanding
	}
	// The missing segment stays counted, however many duplicates a peer makes up.
	mss := c.mss()
	return max(outstanding-r.duplicates*mss, min(outstanding, mss))
}

func (r *renoRecovery) begin(c *Conn, e episode) {
	if r.undoable = false; r.episode == noEpisode {
		c.congestion.onLoss(c.snd.outstanding(), c.mss())
		r.undoable, r.stamp = c.stamps.enabled, c.freshStamp()
	}
	r.episode, r.recover = e, c.snd.max
}

func (r *renoRecovery) onDuplicateAck(c *Conn) {
	if r.episode == timeoutRecovery {
		return // drawn by segments that we sent twice
	}
	r.duplicates++
	if r.episode == noEpisode && r.duplicates >= r.threshold && c.snd.una.after(r.recover) { // RFC 6582 section 3.2, step 2
		r.begin(c, fastRecovery)
		r.resend = true
	}
}

func (r *renoRecovery) onTimeout(c *Conn) {
	undoable := r.undoable
	r.begin(c, timeoutRecovery)
	r.undoable = r.undoable || undoable
	c.congestion.onTimeout(c.mss())
	r.duplicates, r.threshold, r.resend = 0, duplicateThreshold, false
}

func (r *renoRecovery) onAck(c *Conn, acked int, options wire.TCPOptions) {
	snd, mss := &c.snd, c.mss()
	if r.undoable && options.HasTimestamp && stampBefore(options.TSEcr, r.stamp) {
		r.undo(c)
	}
	r.undoable = false
	if r.episode == fastRecovery && snd.una.before(r.recover) {
		// A partial ACK shows the next hole (step 3).
		r.duplicates = max(r.duplicates-(acked-1)/mss, 0)
		r.resend = true
		return
	}
	if r.episode != fastRecovery && (snd.congested || r.episode == timeoutRecovery) {
		c.congestion.onAck(acked, mss)
	}
	if snd.nxt == snd.una {
		snd.congested = false
	}
	r.duplicates, r.resend = 0, false
	if r.episode == timeoutRecovery && snd.una.before(r.recover) {
		return
	}
	// Only after a timeout do duplicates of recover itself say nothing. Else
	// keep it just behind, so that it never seems ahead once the numbers wrap.
	if r.episode != timeoutRecovery || snd.una != r.recover {
		r.recover = snd.una - 1
	}
	r.episode = noEpisode
}

// undo ends an episode whose first ACK was for the original, not for our retransmission.
func (r *renoRecovery) undo(c *Conn) {
	c.congestion.undo()
	if r.episode == timeoutRecovery {
		c.snd.nxt = c.snd.max
	} else {
		r.threshold = min(max(r.threshold, r.duplicates+1), maxDuplicateThreshold)
	}
	r.episode = noEpisode
	c.markDue()
}
