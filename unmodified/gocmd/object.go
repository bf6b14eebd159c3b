package gocmd

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

// An object is the header of a compiled package. Go's cmd/internal/goobj describes the format.
type object struct {
	// fingerprint is a digest of all that importers depend on. The linker refuses a package that
	// was compiled against another one.
	fingerprint [8]byte
	imports     []string
}

const (
	archiveMagic = "!<arch>\n"
	objectMagic  = "\x00go120ld"

	// maxPathLength bounds what a damaged file can make readObject allocate.
	maxPathLength = 4096
)

var errNotAnObject = errors.New("not a package in the format of a supported Go release")

func readObject(archive string) (object, error) {
	f, err := os.Open(archive)
	if err != nil {
		return object{}, err
	}
	defer f.Close()
	o, err := parseObject(f)
	if err != nil {
		return o, fmt.Errorf("read %s: %w; run `go clean -cache`, or get a newer duet", archive, err)
	}
	return o, nil
}

func parseObject(archive io.ReaderAt) (o object, err error) {
	r, err := findObject(archive)
	if err != nil {
		return o, err
	}
	var header struct {
		Magic, Fingerprint              [8]byte
		Flags, ImportsStart, ImportsEnd uint32
	}
	if binary.Read(r, binary.LittleEndian, &header) != nil || string(header.Magic[:]) != objectMagic {
		return o, errNotAnObject
	}
	o.fingerprint = header.Fingerprint
	var entry struct {
		Length, Offset uint32
		Fingerprint    [8]byte
	}
	entries := io.NewSectionReader(r, int64(header.ImportsStart), int64(header.ImportsEnd-header.ImportsStart))
	for range entries.Size() / int64(binary.Size(entry)) {
		if binary.Read(entries, binary.LittleEndian, &entry) != nil || entry.Length > maxPathLength {
			return o, errNotAnObject
		}
		path := make([]byte, entry.Length)
		if _, err := r.ReadAt(path, int64(entry.Offset)); err != nil {
			return o, errNotAnObject
		}
		o.imports = append(o.imports, string(path))
	}
	return o, nil
}

// findObject returns the binary part of the compiler's output in an archive; see ar(5).
func findObject(archive io.ReaderAt) (*io.SectionReader, error) {
	var header [60]byte
	if _, err := archive.ReadAt(header[:len(archiveMagic)], 0); err != nil || !bytes.HasPrefix(header[:], []byte(archiveMagic)) {
		return nil, errNotAnObject
	}
	for offset := int64(len(archiveMagic)); ; {
		if _, err := archive.ReadAt(header[:], offset); err != nil {
			return nil, errNotAnObject
		}
		offset += int64(len(header))
		size, err := strconv.ParseInt(strings.TrimSpace(string(header[48:58])), 10, 64)
		if err != nil || size < 0 {
			return nil, errNotAnObject
		}
		if strings.TrimSpace(string(header[:16])) == "_go_.o" {
			return skipText(io.NewSectionReader(archive, offset, size))
		}
		offset += size + size%2
	}
}

// skipText skips the lines of text that start an object file. The last of them is "!".
func skipText(member *io.SectionReader) (*io.SectionReader, error) {
	lines := bufio.NewReader(member)
	for skipped := int64(0); ; {
		line, err := lines.ReadString('\n')
		if err != nil {
			return nil, errNotAnObject
		}
		skipped += int64(len(line))
		if line == "!\n" {
			return io.NewSectionReader(member, skipped, member.Size()-skipped), nil
		}
	}
}
