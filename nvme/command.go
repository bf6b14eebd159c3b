package nvme

import "github.com/duet/duet/nvme/internal/block"

// An Op is what a command does.
type Op uint8

const (
	// Read fills Data from Offset.
	Read Op = Op(block.Read)
	// Write stores Data at Offset.
	Write Op = Op(block.Write)
	// Flush makes durable every write that has completed, on any queue.
	Flush Op = Op(block.Flush)
	// Discard lets the device forget Length bytes. What they then read as is undefined.
	Discard Op = Op(block.Discard)
	// WriteZeroes sets Length bytes to zero.
	WriteZeroes Op = Op(block.WriteZeroes)
)

// A Command is one request to a [Queue]. Its offset and length are in bytes,
// and multiples of the block size. It is open from Submit until Poll returns
// its completion. Open commands run in any order.
type Command struct {
	Op Op
	// FUA makes a Write or WriteZeroes durable before it completes.
	FUA    bool
	Offset int64
	// Data is for Read and Write: whole blocks of a buffer from Device.Alloc.
	// It is the device's until the command completes.
	Data []byte
	// Length is for Discard and WriteZeroes.
	Length int64
	// Tag is any value, and comes back in the completion.
	Tag uint64
}

// A Completion ends a command. After an error, any part of it may have been done.
type Completion struct {
	// Tag is the command's.
	Tag uint64
	// Err is nil, or wraps a Status.
	Err error
}

// A Status is the error of a failed command on any transport: a uint16 with
// NVMe's status code type in its high byte and the status code in its low one.
// Its method Error names the status, Timeout reports whether the command timed
// out, and Is makes it match
//
//	syscall.ENOSPC          a full disk
//	syscall.EROFS           a write to a read-only device
//	syscall.EINVAL          a request that is out of range or malformed
//	syscall.ENOTSUP         a command that the device lacks
//	syscall.EIO             all others, such as a media error or a timeout
//	os.ErrDeadlineExceeded  a timeout
//	syscall.ETIMEDOUT       a timeout
type Status = block.Status
