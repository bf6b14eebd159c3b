package connmem

import (
	"cmp"
	"slices"
	"sync"
)

const (
	// copyStep is the unit in which a blob is copied, so that a large one does not hold up the first stream that needs some of it.
	copyStep = 256 << 10
	// maxBlobCopy keeps lengths within an int on every system.
	maxBlobCopy = 1 << 30
)

// A blobCopy is our copy of a range of another process's blobs, for all the blob references that overlap there.
type blobCopy struct {
	from, to   int64
	affordable bool

	mu     sync.Mutex
	blob   Blob
	filled []bool // by step
}

// shareBlobs gives each reference its blobCopy, and cuts the streams for whose blob references there is no room.
func (r *reader) shareBlobs(streams []*Stream) {
	var refs []*recordedRef
	for _, s := range streams {
		for i := range s.refs {
			refs = append(refs, &s.refs[i])
		}
	}
	slices.SortFunc(refs, func(a, b *recordedRef) int { return cmp.Compare(a.offset, b.offset) })
	var copies []*blobCopy
	var last *blobCopy
	for _, l := range refs {
		end := l.offset + int64(l.length)
		if last == nil || l.offset >= last.to || end-last.from > maxBlobCopy {
			last = &blobCopy{from: l.offset}
			copies = append(copies, last)
		}
		l.copy, last.to = last, max(last.to, end)
	}
	for _, c := range copies {
		c.affordable = r.afford(c.to - c.from)
	}
	for _, s := range streams {
		if slices.ContainsFunc(s.refs, func(l recordedRef) bool { return !l.copy.affordable }) {
			s.cut()
		}
	}
}

// slice returns the copy of length bytes at an offset in the file.
func (c *blobCopy) slice(file *source, offset int64, length int) (Blob, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size, start := int(c.to-c.from), int(offset-c.from)
	if c.filled == nil {
		c.blob, c.filled = NewBlob(size), make([]bool, (size+copyStep-1)/copyStep)
	}
	for step := start / copyStep; step*copyStep < start+length; step++ {
		if at := step * copyStep; !c.filled[step] {
			if err := file.read(c.blob.Bytes[at:min(at+copyStep, size)], c.from+int64(at)); err != nil {
				return Blob{}, err
			}
			c.filled[step] = true
		}
	}
	return Blob{c.blob.Bytes[start : start+length], c.blob.Hold}, nil
}
