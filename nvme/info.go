package nvme

// These repeat the types of package block so that go doc shows their fields.
// The conversions in device.go stop compiling if they drift apart.

// Info describes a device.
type Info struct {
	// Transport is "pci", "tcp", "vhost-user" or "file".
	Transport string
	// Model, Serial and Firmware are printable text, and empty if the device has none.
	Model, Serial, Firmware string
	// Size and BlockSize are in bytes.
	Size      int64
	BlockSize int
	// MaxTransfer is the longest Read or Write that the device takes whole, and
	// MaxErase the longest Discard or WriteZeroes. Longer ones are split.
	MaxTransfer int
	MaxErase    int64
	// Queues is the most queues that can be open, of which the blocking calls
	// need one. Depth is the most commands that can be open in each.
	Queues, Depth int
	ReadOnly      bool
	// WriteCache says that a write is durable only after a Flush, or with FUA.
	WriteCache bool
	// FUA, Discard and WriteZeroes say what the device does by itself. Without
	// them a Flush follows the write, nothing is discarded, and zeroes are written.
	FUA, Discard, WriteZeroes bool
}

// Health is the SMART log of an NVMe controller.
type Health struct {
	// CriticalWarning is zero for a sound drive.
	CriticalWarning uint8
	Celsius         int
	// SparePercent is the spare capacity that is left. UsedPercent is the part
	// of the drive's rated life that has gone, not of its space, and may pass 100.
	SparePercent, UsedPercent int
	// These count from the drive's manufacture.
	BytesRead, BytesWritten      uint64
	PowerOnHours                 uint64
	UnsafeShutdowns, MediaErrors uint64
}
