package driver

// A DropReason says why a driver or its device dropped frames. It is fit for a metric's label.
type DropReason string

// The reasons that drivers share.
const (
	// DropRingFull is for frames that arrived while the receive ring was full.
	DropRingFull DropReason = "ring_full"
	// DropNoBuffer is for frames that arrived while the device had no buffer for them.
	DropNoBuffer DropReason = "no_buffer"
	// DropOversize is for frames that arrived and were too long for a buffer.
	DropOversize DropReason = "oversize"
	// DropReceiveError is for frames that arrived and were dropped for another reason.
	DropReceiveError DropReason = "receive_error"
	// DropOtherVLAN is for frames of another VLAN than the stack's.
	DropOtherVLAN DropReason = "other_vlan"
	// DropTransmitError is for frames that the device would not send.
	DropTransmitError DropReason = "transmit_error"
)

// A DropCounter is a [nic.Link] that counts the frames that it or its device dropped.
type DropCounter interface {
	// Drops returns the totals of all queues, for each reason that the driver can
	// tell. They may include what was dropped before the link was opened or resumed.
	// Any goroutine may call it, beside the queues' calls. It makes system calls.
	// It is safe during and after Close, and then returns nil.
	Drops() map[DropReason]uint64
}
