package probe

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
)

const (
	sectorSize = 512
	// chunkSize is the unit of reading. No device has larger blocks.
	chunkSize = 64 << 10
)

var le = binary.LittleEndian

// A disk reads a device in chunks, and keeps them. The searches look at fixed
// places, which bounds it to a few MiB.
type disk struct {
	device io.ReaderAt
	size   int64
	chunks map[int64][]byte
	// err is the first failure to read. From then on the disk reads as zeroes.
	err error
}

func newDisk(device io.ReaderAt, size int64) *disk {
	return &disk{device: device, size: size, chunks: map[int64][]byte{}}
}

// chunk returns the chunk that holds the byte at off, which must be on the disk.
func (d *disk) chunk(off int64) []byte {
	start := off &^ (chunkSize - 1)
	if b, ok := d.chunks[start]; ok {
		return b
	}
	b := make([]byte, min(chunkSize, d.size-start))
	if d.err == nil {
		if n, err := d.device.ReadAt(b, start); n < len(b) {
			d.err = fmt.Errorf("read %d bytes at %d, to see what the disk holds: %w", len(b), start, cmp.Or(err, io.ErrUnexpectedEOF))
		}
	}
	d.chunks[start] = b
	return b
}

// read returns the n bytes at off, or zeroes unless all of them are on the disk.
func (d *disk) read(off int64, n int) []byte {
	b := make([]byte, n)
	if off < 0 || off > d.size-int64(n) {
		return b
	}
	for done := 0; done < n; {
		at := off + int64(done)
		done += copy(b[done:], d.chunk(at)[at%chunkSize:])
	}
	return b
}

func (d *disk) has(off int64, magic string) bool { return string(d.read(off, len(magic))) == magic }

// fromEnd is the offset of the nth last whole unit of the disk.
func (d *disk) fromEnd(n, unit int64) int64 { return (d.size/unit - n) * unit }

// erased reports whether the chunk at off holds only zeroes, or only the ones of erased flash.
func (d *disk) erased(off int64) bool {
	b := d.chunk(off)
	return (b[0] == 0 || b[0] == 0xff) && bytes.Count(b, b[:1]) == len(b)
}
