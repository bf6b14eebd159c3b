package tcpip

// State is a connection's state (RFC 9293 section 3.3.2).
type State uint8

// The states. LISTEN is a [Listener].
const (
	Closed State = iota
	SynSent
	SynReceived
	Established
	CloseWait
	FinWait1
	Closing
	LastAck
	FinWait2
	TimeWait
)

func (s State) String() string {
	return [...]string{
		"CLOSED", "SYN-SENT", "SYN-RECEIVED", "ESTABLISHED", "CLOSE-WAIT",
		"FIN-WAIT-1", "CLOSING", "LAST-ACK", "FIN-WAIT-2", "TIME-WAIT",
	}[s]
}

// Opening reports whether the handshake is under way.
func (s State) Opening() bool { return s == SynSent || s == SynReceived }

// Draining reports whether a FIN is queued or sent, and not yet acknowledged.
func (s State) Draining() bool { return s == FinWait1 || s == Closing || s == LastAck }

func (s State) writable() bool { return s == Established || s == CloseWait }
