package driver

// MaxDescriptors is the most that a [Handover] has. One SCM_RIGHTS message
// carries 253, which leaves a few for the sender's own use.
const MaxDescriptors = 250

// A Holder keeps a link open while runners, which may be other processes, come
// and go. It touches no frame: those that arrive between runners wait in the
// device's queues, as far as there is room.
//
// A runner gives a [Handover] to the driver's Resume, which needs no privilege
// and returns a [nic.Link]. There is one runner at a time: the next may resume only
// once the last has closed its link, or all of its threads are dead. Closing a
// resumed link leaves the device as it is. A runner should begin with a Flush on
// each queue, as the last one may have left frames pending.
//
// Across such a Close, no frame that was flushed or had yet to be received is
// lost or repeated. A runner that is killed costs only the frames that it had in
// hand: those that it had not flushed are lost, and its last received batch is
// either lost or delivered again, as the driver says.
type Holder interface {
	// Handover describes the link, the same each time. Its descriptors stay
	// the holder's, and are valid until Close.
	Handover() Handover

	// Close ends the link for good. A runner that still has it gets an error
	// from Receive, but the device cannot be opened again until that runner
	// lets go of the descriptors. A holder that dies leaves its runner running.
	Close() error
}

// A Handover is all that a runner needs to resume a held link.
type Handover struct {
	// Descriptors must reach the runner in this order. Resume duplicates them.
	Descriptors []int
	// State is under 64 bytes. It carries a version, and Resume checks it.
	State []byte
}
