package nic

import "net"

// MaxMTU is the largest MTU that a link reports. A device set higher is used at this size.
const MaxMTU = 9000

// A Link is an open network device.
type Link interface {
	// Info describes the device as it was when opened.
	Info() Info

	// Queues returns the same queues each time, at least one. A frame may
	// arrive on any of them, so all must be served.
	Queues() []Queue

	// Close releases the device and ends every Wait. No other call on a queue
	// may be under way or follow. Frames that were flushed still go out.
	Close() error
}

// Info is what a stack must know about its link.
type Info struct {
	// MAC is the address that the stack sends from and is reached at.
	MAC MAC
	// MTU is the largest IP packet that the wire carries, at most [MaxMTU].
	MTU int
	// Checksum says that the link finishes TCP and UDP checksums on request.
	Checksum bool
	// Segmentation says that the link cuts up TCP frames of up to
	// [MaxSuperFrame] bytes on request. It implies Checksum.
	Segmentation bool
}

// A Queue moves batches of frames in both directions.
//
// Trouble that passes, such as a lost carrier or an interface that is down,
// loses frames and is no error. An error means that the link is of no more
// use: close it and open it again.
type Queue interface {
	// Receive fills batch[:n] with frames that have arrived. They are
	// read-only, and valid until the next Receive.
	Receive(batch []Frame) (n int, err error)

	// Stage adds a frame of size bytes to the outgoing batch and returns its
	// memory, all of which the caller must fill before it calls Stage or
	// Flush again. It returns nil when there is no room; Flush and time make
	// room.
	//
	// Size is at least [HeaderLen], and at most the MTU plus that, or with
	// segmentation [MaxSuperFrame]. For a size that the link can never carry,
	// Stage stages nothing and returns nil however often it is asked, so a
	// caller that retries on nil must check the size first.
	Stage(size int, offload Offload) []byte

	// Flush hands the staged frames to the device, in order. It is cheap when
	// there are none. If it reports pending, the device has yet to take some
	// of them, and Flush must be called again soon.
	Flush() (pending bool, err error)

	// Arm prepares to sleep, after a Receive that found nothing. Unless it
	// returns false, which means "receive again instead", a Wait that is under
	// way or begins later returns once a frame is waiting, even one that came
	// before Arm. The user may arm again before that Wait has returned.
	Arm() bool

	// Wait blocks, without holding a thread, until Receive may have a frame or
	// an error to give. It may return early. Once the link is closed it
	// returns an error that matches [net.ErrClosed]. One goroutine may wait.
	Wait() error
}

// A MAC is an Ethernet hardware address.
type MAC [6]byte

// String formats the address as [net.HardwareAddr] does.
func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }
