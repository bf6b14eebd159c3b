package tcpip

import (
	"bytes"
	"io"
	"runtime"
	"slices"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/tcpip/internal/buffer"
)

// A Blob is bytes that never change. They are fetched once, when it is made,
// so a connection can send and resend them from where they are. The zero Blob
// is empty, and any number of goroutines may use one.
type Blob struct{ blob connmem.Blob }

// NewBlob returns a copy of p. If that is long enough to be sent by reference, it lies in shared memory, and outlives the process.
func NewBlob(p []byte) Blob {
	var b connmem.Blob
	if len(p) >= buffer.MinBlobRef {
		b = connmem.NewBlob(len(p))
	} else {
		b.Bytes = make([]byte, len(p))
	}
	cache := fetchcache.New(fetchcache.Options{})
	_ = cache.FetchZeroCopy(b.Bytes, fetchcache.Wrap(p), 0) // one range, and within p
	cache.End()
	return Blob{b}
}

// Len returns the number of bytes.
func (b Blob) Len() int { return len(b.blob.Bytes) }

// Slice is b[from:to]. It shares b's memory, and panics where that would.
func (b Blob) Slice(from, to int) Blob {
	_ = b.blob.Bytes[from:to:b.Len()]
	b.blob.Bytes = b.blob.Bytes[from:to]
	return b
}

// AfterFree calls f on another goroutine some time after the last Blob and
// connection have let go of the bytes, so that a cache can count what slow peers
// still hold. It may never be called for fewer than 17 bytes.
func (b Blob) AfterFree(f func()) {
	call := func(f func()) { f() }
	switch {
	case b.blob.Hold != nil:
		runtime.AddCleanup(b.blob.Hold, call, f)
	case b.Len() > 0:
		runtime.AddCleanup(&b.blob.Bytes[0], call, f)
	}
}

// ReadAt implements io.ReaderAt.
func (b Blob) ReadAt(p []byte, offset int64) (int, error) {
	defer runtime.KeepAlive(b.blob.Hold)
	return bytes.NewReader(b.blob.Bytes).ReadAt(p, offset)
}

// WriteTo writes the bytes to w. It calls w's WriteBlob if it has one, as
// Duet's connections do, and else Write, which must neither change nor keep the bytes.
func (b Blob) WriteTo(w io.Writer) (int64, error) {
	var n int
	var err error
	if direct, ok := w.(interface{ WriteBlob(Blob) (int, error) }); ok {
		n, err = direct.WriteBlob(b)
	} else {
		n, err = w.Write(slices.Clip(b.blob.Bytes))
		runtime.KeepAlive(b.blob.Hold)
	}
	return int64(n), err
}

// QueuedBlobs returns what keeps the blobs in the stack's send queues from being freed.
func (s *Stack) QueuedBlobs() (holds []*connmem.Hold) {
	for _, c := range s.conns.byKey {
		for _, ref := range c.snd.Queue().BlobRefs() {
			holds = append(holds, ref.Hold)
		}
	}
	return holds
}
