//go:build linux

// Package ledger is what the streamer program and the test that ends it both
// know: the plan of the streams, their bytes, and a shared mapping in which the
// program counts what it has read and written. The counts outlast the program.
package ledger

import (
	"math/rand/v2"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// Port is where the program listens.
	Port = 7100
	// ShortBytes is the length of a [Short] stream.
	ShortBytes = 30_000
	// RequestBytes and ResponseBytes are the sizes of one exchange of [Requests].
	RequestBytes, ResponseBytes = 16, 3000
	// ExitCode is what the program gives to os.Exit.
	ExitCode = 7
)

// Work is what the program does on a stream.
type Work string

// The kinds of work.
const (
	Writes   Work = "writes"   // calls Write without end
	Blobs    Work = "blobs"    // sends Blobs without end
	Short    Work = "short"    // writes ShortBytes and closes
	Requests Work = "requests" // answers each request
	Idle     Work = "idle"     // waits in Read
	Abortive Work = "abortive" // calls SetLinger(0) and waits in Read
	Nothing  Work = "nothing"  // makes no call at all
)

// A Plan describes a stream. Whoever dials sends the stream's index as one byte.
type Plan struct {
	Work Work
	// Dialled streams are opened by the program, and the others by its peer.
	Dialled bool
	// A Slow peer falls behind, so that the program's send queue is full.
	Slow bool
	// Unread streams get two bytes in one segment, and the program reads only the first.
	Unread bool
}

// Plans lists the streams of one run.
var Plans = [...]Plan{
	{Work: Writes},
	{Work: Writes, Slow: true},
	{Work: Writes, Slow: true, Dialled: true},
	{Work: Blobs, Dialled: true},
	{Work: Blobs, Slow: true},
	{Work: Short, Slow: true, Dialled: true},
	{Work: Requests},
	{Work: Requests, Dialled: true},
	{Work: Idle},
	{Work: Idle, Dialled: true},
	{Work: Nothing},
	{Work: Abortive},
	{Work: Nothing, Unread: true, Dialled: true},
	{Work: Writes, Unread: true, Slow: true},
}

// Counts are the program's record of one stream. They leave out the bytes that open it.
type Counts struct {
	// Started is set once the stream is as its plan says.
	Started atomic.Bool
	// Accepted is the sum of the counts that Write has returned.
	Accepted atomic.Int64
	// Offered is Accepted plus the length of the Write that is under way.
	Offered atomic.Int64
	// Read is the sum of the counts that Read has returned.
	Read atomic.Int64
}

// A Ledger lies in a file that both sides map.
type Ledger struct {
	// Seed and PeerPort are set before the program starts.
	Seed     uint32
	PeerPort uint16
	Streams  [len(Plans)]Counts
}

// Map returns the ledger in file, which may then be closed.
func Map(file *os.File) (l *Ledger, unmap func(), err error) {
	const size = int(unsafe.Sizeof(Ledger{}))
	if err := file.Truncate(int64(size)); err != nil {
		return nil, nil, err
	}
	memory, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, nil, err
	}
	return (*Ledger)(unsafe.Pointer(&memory[0])), func() { _ = unix.Munmap(memory) }, nil
}

// period is prime, so that no buffer's size hides a piece that is lost or repeated.
const period = 131_071

// MaxPiece is the most that [Ledger.Bytes] returns.
const MaxPiece = period

// Pattern holds two periods of the bytes that every stream repeats.
var Pattern = func() []byte {
	once := make([]byte, period)
	_, _ = rand.NewChaCha8([32]byte{}).Read(once)
	return append(once, once...)
}()

// Place returns where in [Pattern] a stream's byte at offset is. It differs between streams and between runs.
func (l *Ledger) Place(stream int, offset int64) int {
	return int((int64(l.Seed) + int64(stream)*7919 + offset) % period)
}

// Bytes returns size bytes of a stream, from offset.
func (l *Ledger) Bytes(stream int, offset int64, size int) []byte {
	return Pattern[l.Place(stream, offset):][:size]
}
