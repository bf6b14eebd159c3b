package tcpip

import (
	"bytes"
	"io"
	"runtime"

	"github.com/duet/duet/fetchcache"
)

// A Blob is bytes that never change. They are fetched once, when it is made,
// so a connection can send and resend them from where they are. The zero Blob
// is empty, and any number of goroutines may use one.
type Blob struct{ data []byte }

// NewBlob returns a copy of p.
func NewBlob(p []byte) Blob {
	data, cache := make([]byte, len(p)), fetchcache.New(fetchcache.Options{})
	_ = cache.FetchZeroCopy(data, fetchcache.Wrap(p), 0) // one range, and within p
	cache.End()
	return Blob{data}
}

// Len returns the number of bytes.
func (b Blob) Len() int { return len(b.data) }

// Slice is b[from:to]. It shares b's memory, and panics where that would.
func (b Blob) Slice(from, to int) Blob {
	_ = b.data[from:to:len(b.data)]
	return Blob{b.data[from:to]}
}

// AfterFree calls f on another goroutine some time after the last Blob and
// connection have let go of the bytes, so that a cache can count what slow peers
// still hold. It may never be called for fewer than 17 bytes.
func (b Blob) AfterFree(f func()) {
	if len(b.data) > 0 {
		runtime.AddCleanup(&b.data[0], func(f func()) { f() }, f)
	}
}

// ReadAt implements io.ReaderAt.
func (b Blob) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(b.data).ReadAt(p, offset)
}

// WriteTo writes the bytes to w. It calls w's WriteBlob if it has one, as
// Duet's connections do, and else Write, which must leave the bytes as they are.
func (b Blob) WriteTo(w io.Writer) (int64, error) {
	var n int
	var err error
	if direct, ok := w.(interface{ WriteBlob(Blob) (int, error) }); ok {
		n, err = direct.WriteBlob(b)
	} else {
		n, err = w.Write(b.data[:len(b.data):len(b.data)])
	}
	return int64(n), err
}
