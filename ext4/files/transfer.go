//go:build linux && (amd64 || arm64)

package files

import (
	"bytes"
	"errors"
	"io"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
)

// A vector is a caller's buffers.
type vector []unix.Iovec

func (v vector) at(i int) []byte { return unsafe.Slice(v[i].Base, v[i].Len) }

func (v vector) length() (total uint64, err error) {
	for i := range v {
		total += v[i].Len
		switch {
		case v[i].Len > hooked.MaxTransfer || total > hooked.MaxTransfer:
			return 0, syscall.EINVAL
		case v[i].Base == nil && v[i].Len > 0:
			return 0, syscall.EFAULT
		}
	}
	return total, nil
}

// A request is a call of the family of read or write.
type request struct {
	buffers    vector
	offset     int64
	positioned bool    // it has an offset of its own
	flags      uintptr // those of preadv2
}

const knownRequestFlags = unix.RWF_HIPRI | unix.RWF_DSYNC | unix.RWF_SYNC | unix.RWF_APPEND

func (f *openFile) transfer(c *hooked.Call, writing bool) (int, error) {
	r := request{buffers: vector{{Base: (*byte)(c.Pointers[1]), Len: uint64(min(c.Args[2], hooked.MaxTransfer))}}, offset: int64(c.Args[3])}
	switch c.Trap {
	case unix.SYS_READ, unix.SYS_WRITE:
		return f.serve(&r, writing)
	case unix.SYS_PREAD64, unix.SYS_PWRITE64:
		r.positioned = true
		return f.serve(&r, writing)
	case unix.SYS_PREADV, unix.SYS_PWRITEV:
		r.positioned = true
	case unix.SYS_PREADV2, unix.SYS_PWRITEV2:
		r.positioned, r.flags = r.offset != -1, uintptr(uint32(c.Args[5]))
	}
	switch {
	case c.Args[2] > hooked.MaxVector:
		return 0, syscall.EINVAL
	case c.Args[2] > 0 && c.Pointers[1] == nil:
		return 0, syscall.EFAULT
	case r.flags&^knownRequestFlags != 0:
		return 0, syscall.EOPNOTSUPP
	}
	r.buffers = unsafe.Slice((*unix.Iovec)(c.Pointers[1]), c.Args[2])
	return f.serve(&r, writing)
}

// serve fails only if it has moved nothing, or cannot sync what it has written.
func (f *openFile) serve(r *request, writing bool) (n int, err error) {
	total, err := r.buffers.length()
	switch {
	case r.positioned && r.offset < 0:
		return 0, syscall.EINVAL
	case writing && !f.writable() || !writing && !f.readable():
		return 0, syscall.EBADF
	case f.isDir:
		return 0, syscall.EISDIR
	case err != nil || total == 0:
		return 0, err
	}
	if !r.positioned {
		f.mu.Lock()
		r.offset = f.offset
	}
	if writing {
		n, err = f.write(r, total)
	} else {
		n, err = f.read(r)
	}
	if !r.positioned {
		f.offset = r.offset
		f.mu.Unlock() // before the sync, so that synchronous writers share a commit
	}
	switch {
	case n == 0:
		return 0, err
	case writing && (f.has(unix.O_SYNC&^unix.O_DSYNC) || r.flags&unix.RWF_SYNC != 0):
		return n, f.Volume.SyncNode(f.Node)
	case writing && (f.has(unix.O_DSYNC) || r.flags&unix.RWF_DSYNC != 0):
		return n, f.Volume.SyncData(f.Node)
	}
	return n, nil
}

func (f *openFile) read(r *request) (total int, err error) {
	for i := 0; i < len(r.buffers) && err == nil; i++ {
		var n int
		n, err = f.readAt(r.buffers.at(i), r.offset)
		total, r.offset = total+n, r.offset+int64(n)
	}
	if err == io.EOF { //nolint:errorlint // never wrapped
		err = nil
	}
	return total, err
}

func (f *openFile) readAt(p []byte, offset int64) (total int, err error) {
	if !hooked.OnStack(p) {
		return f.Volume.ReadAt(f.Node, p, offset)
	}
	buffer := hooked.GetScratch()
	defer buffer.Release()
	for total < len(p) && err == nil {
		var n int
		n, err = f.Volume.ReadAt(f.Node, buffer[:min(len(p)-total, len(buffer))], offset+int64(total))
		total += copy(p[total:], buffer[:n])
	}
	return total, err
}

// write makes one call of the volume, so that no other write comes between the buffers. It joins small ones, which is quicker.
func (f *openFile) write(r *request, length uint64) (int, error) {
	if len(r.buffers) == 1 && !hooked.OnStack(r.buffers.at(0)) {
		return f.writeBuffers(r, r.buffers.at(0))
	}
	if length <= uint64(len(hooked.Scratch{})) {
		scratch := hooked.GetScratch()
		defer scratch.Release()
		joined := scratch[:0]
		for i := range r.buffers {
			joined = append(joined, r.buffers.at(i)...)
		}
		return f.writeBuffers(r, joined)
	}
	buffers := make([][]byte, len(r.buffers))
	for i := range buffers {
		p := r.buffers.at(i)
		if hooked.OnStack(p) {
			p = bytes.Clone(p)
		}
		buffers[i] = p
	}
	return f.writeBuffers(r, buffers...)
}

// writeBuffers moves the request's offset. As in Linux, O_APPEND applies to pwrite too.
func (f *openFile) writeBuffers(r *request, buffers ...[]byte) (n int, err error) {
	if !f.has(unix.O_APPEND) && r.flags&unix.RWF_APPEND == 0 {
		n, err = f.Volume.WriteBuffersAt(f.Node, buffers, r.offset)
		r.offset += int64(n)
		return n, err
	}
	n, end, err := f.Volume.Append(f.Node, buffers...)
	if n > 0 {
		r.offset = end
	}
	return n, err
}

// copyBetween serves sendfile and copy_file_range. Its own calls pass the hook, so the other end may be any file or socket.
func copyBetween(c *hooked.Call) (int, error) {
	out, in, inOffset, outOffset, count := c.Int(0), c.Int(1), (*int64)(c.Pointers[2]), (*int64)(nil), c.Args[3]
	if c.Trap == unix.SYS_COPY_FILE_RANGE {
		in, inOffset, out, outOffset, count = c.Int(0), (*int64)(c.Pointers[1]), c.Int(2), (*int64)(c.Pointers[3]), c.Args[4]
		if err := checkCopy(descriptors.Get(in), descriptors.Get(out), c.Int(5)); err != nil {
			return 0, err
		}
	}
	n, errno := hooked.SendFile(in, inOffset, count, func(chunk []byte) (n int, errno syscall.Errno) {
		var err error
		if outOffset == nil {
			n, err = syscall.Write(out, chunk)
		} else if n, err = syscall.Pwrite(out, chunk, *outOffset); n > 0 {
			*outOffset += int64(n)
		}
		errno, _ = errors.AsType[syscall.Errno](err)
		return max(n, 0), errno
	})
	return n, errorOf(errno)
}

// checkCopy refuses a copy_file_range with errors on which callers copy through a buffer.
func checkCopy(in, out *descriptor, flags int) error {
	switch {
	case in == nil || out == nil || in.Mount != out.Mount:
		return syscall.EXDEV
	case out.has(unix.O_APPEND):
		return syscall.EBADF
	case flags != 0 || in.File == out.File:
		return syscall.EINVAL
	}
	return nil
}

func (f *openFile) seek(offset int64, whence int) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var err error
	switch whence {
	case unix.SEEK_DATA:
		offset, err = f.Volume.SeekData(f.Node, offset)
	case unix.SEEK_HOLE:
		offset, err = f.Volume.SeekHole(f.Node, offset)
	default:
		offset, err = f.offsetFrom(offset, whence)
	}
	if err == nil {
		f.offset = offset
	}
	return int(offset), err
}

// offsetFrom needs the file's lock.
func (f *openFile) offsetFrom(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekStart:
	case io.SeekCurrent:
		offset += f.offset
	case io.SeekEnd:
		attr, err := f.Volume.Stat(f.Node)
		if err != nil {
			return 0, err
		}
		offset += attr.Size
	default:
		return 0, syscall.EINVAL
	}
	if offset < 0 {
		return 0, syscall.EINVAL
	}
	return offset, nil
}
