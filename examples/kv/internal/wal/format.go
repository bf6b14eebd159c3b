package wal

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
)

const (
	// formatVersion is what new files have. Version 2 adds kinds of record, and reads those of version 1 unchanged.
	formatVersion = 2
	// Frames start at multiples of blockSize, so that a torn write never reaches an earlier one.
	blockSize       = 4096
	fileMagic       = "DUET-KV\n"
	fileHeaderSize  = 36
	frameHeaderSize = 32
)

// ErrDamaged is the cause when files hold something that no crash can explain.
var ErrDamaged = errors.New("damaged")

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	le         = binary.LittleEndian
)

func checksum(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

func roundToBlock(n int64) int64 { return (n + blockSize - 1) &^ (blockSize - 1) }

type kind uint32

const (
	logFile kind = 1 + iota
	snapshotFile
)

var extensions = map[kind]string{logFile: ".log", snapshotFile: ".snapshot"}

// unfinished ends the name of a file until it is whole and durable.
const unfinished = ".new"

// A fileID is a file's place: snapshot N goes before log N, and that before log N+1.
type fileID struct {
	kind       kind
	generation uint64
}

func (id fileID) String() string { return fmt.Sprintf("%08d%s", id.generation, extensions[id.kind]) }

func parseName(name string) (fileID, bool) {
	number, _, _ := strings.Cut(name, ".")
	generation, _ := strconv.ParseUint(number, 10, 63) // a failure shows in the comparison
	for kind := range extensions {
		if id := (fileID{kind, generation}); generation > 0 && id.String() == name {
			return id, true
		}
	}
	return fileID{}, false
}

// A salt is a random number that starts each frame of one file. No client knows it, so no stored
// value can be mistaken for a frame.
type salt [8]byte

func newSalt() (s salt) {
	_, _ = rand.Read(s[:]) // never fails
	return s
}

func fileHeader(id fileID, s salt) []byte {
	b := le.AppendUint32(append(make([]byte, 0, blockSize), fileMagic...), formatVersion)
	b = append(le.AppendUint64(le.AppendUint32(b, uint32(id.kind)), id.generation), s[:]...)
	return le.AppendUint32(b, checksum(b))[:blockSize]
}

func parseFileHeader(b []byte, id fileID) (_ salt, version uint32, _ error) {
	switch version = le.Uint32(b[8:]); {
	case string(b[:8]) != fileMagic || le.Uint32(b[32:]) != checksum(b[:32]) || version == 0:
		return salt{}, 0, fmt.Errorf("the header is %w", ErrDamaged)
	case version > formatVersion:
		return salt{}, 0, fmt.Errorf("its format is version %d, and this kv reads up to version %d; use a newer kv", version, formatVersion)
	case id != fileID{kind(le.Uint32(b[12:])), le.Uint64(b[16:])}:
		return salt{}, 0, fmt.Errorf("%w: the header is another file's", ErrDamaged)
	}
	return salt(b[24:]), version, nil
}

// newFrame returns room for a header, to which records are appended.
func newFrame(buffer []byte) []byte { return append(buffer[:0], make([]byte, frameHeaderSize)...) }

// finishFrame fills the header in and pads the frame.
func finishFrame(frame []byte, s salt, offset int64) []byte {
	records := frame[frameHeaderSize:]
	copy(frame, s[:])
	le.PutUint64(frame[8:], uint64(offset))
	le.PutUint64(frame[16:], uint64(len(records)))
	le.PutUint32(frame[24:], checksum(records))
	le.PutUint32(frame[28:], checksum(frame[:28]))
	return append(frame, make([]byte, int(roundToBlock(int64(len(frame))))-len(frame))...)
}

func parseFrameHeader(b []byte, s salt, offset int64) (length uint64, sum uint32, ok bool) {
	return le.Uint64(b[16:]), le.Uint32(b[24:]), salt(b) == s && le.Uint64(b[8:]) == uint64(offset) && le.Uint32(b[28:]) == checksum(b[:28])
}
