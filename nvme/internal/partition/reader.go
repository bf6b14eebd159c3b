package partition

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
)

// maxEntryBytes bounds a GPT's array of entries. The usual one has 16 KiB.
const maxEntryBytes = 1 << 20

// A reader stands between a disk and go-diskfs, which does not tell a failed
// read from a bad table, and allocates whatever a GPT's header asks for.
type reader struct {
	disk io.ReaderAt
	size int64
	// failure is the first error of the disk.
	failure error
}

func (r *reader) ReadAt(p []byte, off int64) (int, error) {
	if off < 0 || off > r.size-int64(len(p)) {
		return 0, io.ErrUnexpectedEOF
	}
	if n, err := r.disk.ReadAt(p, off); n < len(p) {
		r.failure = errors.Join(r.failure, err)
		return n, err
	}
	for at := 0; at+512 <= len(p); at += 512 {
		hideOversizedHeader(p[at:])
	}
	return len(p), nil
}

// hideOversizedHeader spoils the signature of a GPT header with too many entries (UEFI 2.10, section 5.3.2).
func hideOversizedHeader(sector []byte) {
	const atCount, atEntrySize = 80, 84
	count, size := binary.LittleEndian.Uint32(sector[atCount:]), binary.LittleEndian.Uint32(sector[atEntrySize:])
	if bytes.HasPrefix(sector, []byte("EFI PART")) && uint64(count)*uint64(size) > maxEntryBytes {
		sector[0] = 0
	}
}

// from returns the rest of the disk as the kind of file that go-diskfs reads.
func (r *reader) from(off int64) file { return file{io.NewSectionReader(r, off, max(0, r.size-off))} }

type file struct{ *io.SectionReader }

func (file) Stat() (fs.FileInfo, error) { return nil, errors.ErrUnsupported }
func (file) Close() error               { return nil }
