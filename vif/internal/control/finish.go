package control

import (
	"sync/atomic"
	"unsafe"
)

// CounterSize is the size of the shared memory whose descriptor comes first with a finisher's Welcome. In it the
// keeper counts the orders to adopt that it has issued in this session.
const CounterSize = 4

// CounterIn returns the counter in a mapping of CounterSize bytes.
func CounterIn(memory []byte) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(unsafe.SliceData(memory[:CounterSize])))
}

// A FinishOrder is the keeper's answer to a finisher's report. With no field set it asks only for the next report.
type FinishOrder struct {
	// Adopt comes with the descriptors of a dead program's connection memory, and has the ports that the program held.
	Adopt PortSet `json:"adopt,omitzero"`
	// Reset has the ports whose streams must be reset before the next report.
	Reset PortSet `json:"reset,omitzero"`
	// HandOver asks for a last report, with the descriptors of the finisher's own connection memory.
	HandOver bool `json:"hand_over,omitzero"`
	// Listen comes with a listening socket and its file, which replace those that were removed from netd's folder.
	Listen bool `json:"listen,omitzero"`
}

// A FinishReport says what a finisher has left to do. A finisher sends it only after the forwarder has taken all of
// its earlier frames.
type FinishReport struct {
	Streams int     `json:"streams"`
	Ports   PortSet `json:"ports,omitzero"`
	// Failure says why the last order could not be carried out.
	Failure string `json:"failure,omitzero"`
}
