package sender

import (
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/congestion"
	"github.com/duet/duet/tcpip/internal/recovery"
	"github.com/duet/duet/tcpip/internal/rtt"
	"github.com/duet/duet/tcpip/internal/segment"
)

const (
	// MaxBurst is the most that a connection sends before the others have their
	// turn. With the longest headers it fits one super-frame.
	MaxBurst = nic.MaxSuperFrame - nic.HeaderLen - 120
	// MinMSS keeps a peer from making us send mostly headers.
	MinMSS = 64
)

// A Sender is the outgoing half of a connection.
type Sender struct {
	queue buffer.SendQueue
	limit int32 // of the queue

	// oldestAck is the lowest plausible ACK: a window behind una, but never before our SYN (CVE-2023-52881).
	oldestAck  segment.Seq
	windowSeq  segment.Seq // of the segment that gave window: SND.WL1
	window     int32
	maxWindow  int32
	peerBuffer int32 // a guess: the widest window since waiting for a wider one last failed

	// These are explained in pathmtu.go.
	pathMSS    int32       // peerMSS, or less until raiseAt
	trialStart segment.Seq // where full segments were last tried again
	raiseAt    clock.Instant
	peerMSS    uint16
	blackHole  uint8 // the step whose segments got past one, or zero

	scale       uint8
	nagle       bool
	finQueued   bool // a FIN follows the queue, and is not yet acknowledged
	writerWaits bool
	probeDue    bool // for a closed window or for keep-alive
	overdue     bool // the timer has run out, so even a small window is worth using
	limitFixed  bool // by the application
	paceWaits   bool // data waits for the congestion controller's pace

	timeouts   uint8 // since the last ACK of new data
	unanswered uint8 // window probes since the last ACK
	passed     uint8 // how many multiples of passedUnit have been acknowledged, up to 255

	flight recovery.Tracker
}

// Init prepares the sender of a new connection, whose SYN is numbered iss.
func (s *Sender) Init(iss segment.Seq) {
	s.limit, s.raiseAt = buffer.DefaultLimit, clock.Never
	s.flight.Init()
	s.StartAt(iss)
}

// StartAt makes iss the next number to send, with nothing outstanding.
func (s *Sender) StartAt(iss segment.Seq) {
	s.oldestAck = iss
	s.flight.StartAt(iss)
}

// Synchronize takes the options of the peer's SYN.
func (s *Sender) Synchronize(mss uint16, scale uint8, sack bool) {
	s.peerMSS, s.scale = max(mss, MinMSS), scale
	s.pathMSS = int32(s.peerMSS)
	s.flight.SetSACK(sack)
}

// Establish takes the ACK of our SYN.
func (s *Sender) Establish(g *segment.Segment, env recovery.Env) {
	s.flight.Establish(g, int(s.timeouts), env)
	s.timeouts = 0
}

// Resume takes the place of Establish for a connection that another process opened. The peer's
// window was not recorded. If it is narrower than the first flight, the ACK of that flight says so.
func (s *Sender) Resume(mss int, peerNext segment.Seq) {
	s.flight.Resume(mss)
	s.SetWindow(peerNext-1, s.flight.Congestion().Window())
	s.oldestAck = s.flight.Una().Add(-segment.MaxWindow)
}

// Release drops the queue, and what is known of its delivery.
func (s *Sender) Release(buffers *buffer.Pool, boards *recovery.Pool) {
	s.queue.Release(buffers)
	s.flight.ReleaseScoreboard(boards)
	s.flight.SetTimeoutAt(clock.Never)
	s.paceWaits = false
}

// Flight returns the tracker of what has been sent.
func (s *Sender) Flight() *recovery.Tracker { return &s.flight }

// PeerOptions returns the MSS and the window scale of the peer's SYN.
func (s *Sender) PeerOptions() (mss uint16, scale uint8) { return s.peerMSS, s.scale }

// SetNagle turns Nagle's algorithm on or off.
func (s *Sender) SetNagle(on bool) { s.nagle = on }

// SetFINQueued says whether a FIN follows the queue and has yet to be acknowledged.
func (s *Sender) SetFINQueued(queued bool) { s.finQueued = queued }

// Unsent returns the sequence space that has yet to be sent, a FIN included.
func (s *Sender) Unsent() int {
	n := s.queue.Len() - s.flight.Outstanding()
	if s.finQueued {
		n++
	}
	return n
}

// NextSpan returns how much new sequence space to send now, in one frame. That
// exceeds the MSS only if superFrames says that the link cuts frames into segments.
func (s *Sender) NextSpan(mss int, superFrames bool, now clock.Instant) int {
	f, cc := &s.flight, s.flight.Congestion()
	unsent, usable := s.Unsent(), s.usable()
	if unsent <= 0 || usable <= 0 {
		return 0
	}
	room := cc.Window() - f.InFlight(mss)
	if room <= 0 {
		cc.OnLimited(f.Next())
		return 0
	}
	data, frame := s.queue.Len()-f.Outstanding(), mss
	// CWR belongs on one segment, and not every link that cuts up frames knows that.
	if superFrames && data > mss && mss >= nic.MinSegmentSize && !f.OwesCWR() {
		frame = s.superFrame(room, mss)
	}
	n := min(data, usable, frame)
	switch {
	case n == data && unsent > data:
		n = min(unsent, usable) // with the FIN, if the window has room for it
	case n < data && n >= mss:
		n -= n % mss
	case n >= mss || s.overdue:
	case s.nagle && f.Outstanding() != 0: // RFC 9293 section 3.7.4
		return 0
	case n != data && n < int(s.peerBuffer/2): // section 3.8.6.2.1
		return 0
	}
	if s.paced() && cc.NextSend() > now {
		s.paceWaits = true
		cc.OnLimited(f.Next())
		return 0
	}
	return n
}

// superFrame returns the most that one frame may carry, given the room in the congestion window.
func (s *Sender) superFrame(room, mss int) int {
	cc := s.flight.Congestion()
	frame := min(room+mss-1, MaxBurst, mss*nic.MaxSegments)
	if cc.SawLoss() {
		frame = min(frame, cc.Window()/4) // a lost frame needs others behind it to be noticed
	}
	if s.paced() {
		frame = min(frame, cc.PacedFrame(mss, s.flight.RTT().Smoothed()))
	}
	return max(frame/mss, 1) * mss
}

// BurstLen returns how many full segments with the same flags may go at once, within about budget bytes. NextSpan
// must just have allowed a full one. The last of the data is left out, because it has flags of its own.
func (s *Sender) BurstLen(mss, budget int) int {
	f := &s.flight
	rest := s.queue.Len() - f.Outstanding() - 1
	if rest < 2*mss || f.Next() != f.Max() || f.OwesCWR() || s.paced() {
		return 0
	}
	// As with single segments, one may start while there is any room in the congestion window.
	room := min(f.Congestion().Window()-f.InFlight(mss), budget) + mss - 1
	return min(rest, s.usable(), room) / mss
}

// NewDataProbe returns how much new sequence space a tail-loss probe can carry, or zero if it must be a retransmission.
func (s *Sender) NewDataProbe(mss int) int {
	if n := min(s.Unsent(), mss); n > 0 && n <= s.usable() {
		return n
	}
	return 0
}

// Describe returns the part of the queue, and the flags, of n numbers of sequence space from start, the last of which may be the FIN.
func (s *Sender) Describe(start segment.Seq, n int) (offset, length int, flags wire.Flags, ecnCapable bool) {
	f := &s.flight
	offset, length, flags = start.Since(f.Una()), n, wire.ACK
	if offset+n > s.queue.Len() {
		flags |= wire.FIN
		length--
	}
	if length > 0 && offset+length == s.queue.Len() {
		flags |= wire.PSH
	}
	// Only new data may be marked (RFC 3168 section 6.1.5).
	ecnCapable = f.ECN() && length > 0 && !start.Before(f.Max())
	if ecnCapable && f.OwesCWR() {
		flags |= wire.CWR
	}
	return offset, length, flags, ecnCapable
}

// Advance moves past n numbers of new sequence space that have gone out.
func (s *Sender) Advance(n int) {
	s.flight.Advance(n)
	s.overdue = false
}

// BeforeFlight must be called before a run of calls of NextSpan. It shrinks the congestion window after a pause.
func (s *Sender) BeforeFlight(mss int, now clock.Instant) {
	// No timeout is shorter than MinVariance, and that test is quicker.
	if f, pause := &s.flight, now.Since(s.flight.SentAt()); pause > rtt.MinVariance && f.Outstanding() == 0 && pause > f.RTT().Timeout() {
		f.Congestion().OnIdle(mss)
	}
}

// AfterSpan follows Advance for what NextSpan or BurstLen allowed. It keeps the pace, and arms the tail-loss probe.
func (s *Sender) AfterSpan(n, mss int, now clock.Instant) {
	f := &s.flight
	if s.paced() {
		f.Congestion().OnPacedSend(n, mss, f.RTT().Smoothed(), now)
	}
	if f.Outstanding() > mss {
		f.ArmProbe(now, mss)
	}
}

func (s *Sender) paced() bool { return congestion.Paces(s.flight.RTT().Least()) }

// PaceAt returns when data that waits for the pace may go, or [clock.Never].
func (s *Sender) PaceAt() clock.Instant {
	if s.paceWaits {
		return s.flight.Congestion().NextSend()
	}
	return clock.Never
}

// OnPaceTimer is called once that time has come.
func (s *Sender) OnPaceTimer() { s.paceWaits = false }
