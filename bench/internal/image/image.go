// Package image makes and checks the content of disk images and large files.
// It is synthetic: noise, in which each block begins with its own offset.
package image

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
)

// BlockSize is the distance between stamps. Lengths and offsets are multiples of it.
const BlockSize = 4096

// Chunk is the size of sequential calls. A whole image is a multiple of it.
const Chunk = 1 << 20

// Noise fills p with the same bytes every time, which no layer below can compress or skip.
func Noise(p []byte) { _, _ = rand.NewChaCha8([32]byte{}).Read(p) }

// Stamp marks p as what lies at an offset.
func Stamp(p []byte, offset int64) {
	for at := 0; at < len(p); at += BlockSize {
		binary.LittleEndian.PutUint64(p[at:], uint64(offset)+uint64(at))
	}
}

// CheckStamps is cheap enough for every read of a benchmark.
func CheckStamps(p []byte, offset int64) error {
	for at := 0; at < len(p); at += BlockSize {
		if got, want := binary.LittleEndian.Uint64(p[at:]), uint64(offset)+uint64(at); got != want {
			return fmt.Errorf("the block at %d holds the stamp %d", want, got)
		}
	}
	return nil
}

// Write writes a whole image from the start, a chunk at a time. The buffer holds [Noise].
func Write(w io.WriterAt, size int64, buffer []byte) error {
	for offset := int64(0); offset < size; offset += Chunk {
		Stamp(buffer[:Chunk], offset)
		if _, err := w.WriteAt(buffer[:Chunk], offset); err != nil {
			return err
		}
	}
	return nil
}

// Compare checks every byte of a stream against what Write writes.
func Compare(r io.Reader, size int64) error {
	got, want := make([]byte, Chunk), make([]byte, Chunk)
	Noise(want)
	for offset := int64(0); offset < size; offset += Chunk {
		if _, err := io.ReadFull(r, got); err != nil {
			return fmt.Errorf("read at %d of %d bytes: %w", offset, size, err)
		}
		if Stamp(want, offset); string(got) != string(want) {
			return fmt.Errorf("the chunk at %d differs from what was written", offset)
		}
	}
	if n, _ := r.Read(got); n > 0 {
		return errors.New("there is more than was written")
	}
	return nil
}
