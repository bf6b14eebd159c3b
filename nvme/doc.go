// Package nvme is block storage that a program drives itself, with one
// interface on every transport.
//
//	dev, err := nvme.Open("file:disk.img")
//	_, err = dev.WriteAt([]byte("hello"), 1000)
//	err = dev.Sync()
//
// # URLs
//
//	file:PATH, or PATH     a file or block device, through io_uring and O_DIRECT
//	pci:ADDRESS            an NVMe drive bound to vfio-pci
//	tcp://HOST:PORT/NQN    an NVMe/TCP target
//	vhost-user:SOCKET      a vhost-user-blk target, such as SPDK's
//
// Options follow the last '?', joined by '&'. Every transport takes timeout=5s,
// readonly, discard=false, memory=64MiB, queues=N and depth=N, which override
// the [Config], and partition=N, which opens one [Partition] of the disk.
//
// # Blocking calls and queues
//
// The methods of [Device], such as ReadAt and WriteAt, block until the device
// has answered. Any goroutine may call them, with any buffer at any alignment.
// A [Queue] is for an event loop that wants the most speed. It takes batches of
// whole blocks in memory from [Device.Alloc], and neither blocks nor allocates.
//
// # Errors
//
// A failed command's error wraps a [Status]. If it also matches
// syscall.ETIMEDOUT, the device is away: Duet keeps reconnecting, and the same
// call can be repeated. Duet writes acknowledged but unflushed data again when
// the device is back. If that fails, every Sync fails with [ErrWritesLost].
//
// A device that is open elsewhere or mounted gives syscall.EBUSY, and a closed
// one os.ErrClosed.
package nvme
