package devices

import "sync/atomic"

// A Route says how another process reaches a device.
type Route struct {
	// Name is that of an nvme.Identity.
	Name string
	// URL opens the device once the program has ended. It is empty if the finisher shares the program's open file.
	URL string
	// Address is that of an NVMe/TCP target, which the finisher must be able to reach.
	Address string
	// Offset and Size locate the device in the shared file, and BlockSize is the alignment that the file needs.
	Offset, Size int64
	BlockSize    int
}

// A Fencer is a device whose target may go on with a session's writes after the program has died.
type Fencer interface {
	// WatchSession calls f with the present session, and with each later one before that
	// writes. It replaces the earlier function, and given nil only removes that.
	WatchSession(f func(session uint64))
	// AwaitSessionEnd returns once no write of another process's session can land any more.
	AwaitSessionEnd(session uint64) error
}

// A Handover is what an open device offers to a finisher.
type Handover struct {
	Route
	// Descriptors belong to the device, and are those of a shared file. The first is the file. The second is
	// a pipe that ends once the program's last write to the file has. The others only keep the device claimed.
	Descriptors []int
	// Refusal, if not nil, says why no other process can reach the device.
	Refusal error
	// Fencer is nil unless the program's writes may still land after the finisher has opened the device.
	Fencer Fencer

	beforeClose atomic.Pointer[func()]
}

// BeforeClose has f called before the device closes, in place of any earlier function. Given nil, it only removes that.
func (h *Handover) BeforeClose(f func()) { h.beforeClose.Store(&f) }

// Closing calls the function of BeforeClose, once. The device must still work.
func (h *Handover) Closing() {
	if f := h.beforeClose.Swap(nil); f != nil && *f != nil {
		(*f)()
	}
}

// A Carrier lets a public type carry a Handover, by embedding, without showing it.
type Carrier struct{ handover Handover }

func (c *Carrier) unwrapHandover() *Handover { return &c.handover }

// Of returns the Handover of a device that embeds a Carrier.
func Of(device interface{ unwrapHandover() *Handover }) *Handover { return device.unwrapHandover() }
