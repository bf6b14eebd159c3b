package libos

import (
	"github.com/duet/duet/internal/operations/capture"
	"github.com/duet/duet/internal/operations/inspect"
)

// Stats are a stack's figures at one moment. The counters start when the stack opens, and go on when its link is reopened or switched.
type Stats struct {
	// Connections counts TCP connections in every state, and TimeWait those in TIME-WAIT.
	Connections, TimeWait int
	// BufferBytes is the memory that TCP's send and receive queues hold.
	BufferBytes int

	// ReceivedFrames, ReceivedBytes, SentFrames and SentBytes count what crossed
	// the link, with Ethernet headers. A large frame that the device segments, or has merged, counts once.
	ReceivedFrames, ReceivedBytes, SentFrames, SentBytes uint64
	// Retransmits counts TCP segments sent again, and Timeouts the losses that only a timer noticed.
	Retransmits, Timeouts uint64
	// Drops counts lost frames by reason, such as "checksum". Later releases may add reasons.
	Drops map[string]uint64
}

// Stats returns the stack's figures, which are zero on the kernel link. It
// briefly takes each loop's lock, so call it for each scrape and not for each request.
func (st *Stack) Stats() Stats {
	inspector, err := st.backend.inspector()
	if err != nil {
		return Stats{Drops: map[string]uint64{}}
	}
	return Stats(inspector.Stats())
}

// An inspector shows a stack's figures, sockets and frames. Its methods are those of an engine.
type inspector interface {
	Stats() inspect.Stats
	Bound() []inspect.Socket
	Sockets(yield func([]inspect.Socket) bool)
	Tap(*capture.Recorder) (stop func())
}
