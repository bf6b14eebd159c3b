package block

// An Op is what a command does.
type Op uint8

// The operations. Flush makes durable every write that had completed when it
// was submitted, on any queue.
const (
	Read Op = iota
	Write
	Flush
	Discard
	WriteZeroes
)

// A Command is one request. Offsets and lengths are in bytes, and multiples of the block size.
type Command struct {
	Op Op
	// FUA makes a Write or WriteZeroes durable before it completes.
	FUA    bool
	Offset int64
	// Data is for Read and Write. It lies in the device's DMA memory, and is
	// the device's until the command completes.
	Data []byte
	// Length is for Discard and WriteZeroes.
	Length int64
	// Tag comes back in the completion.
	Tag uint64
}

// A Completion ends a command.
type Completion struct {
	Tag uint64
	Err error
}
