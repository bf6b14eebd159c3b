//go:build linux && (amd64 || arm64)

package files

import (
	"encoding/binary"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/volume"
	"github.com/duet/duet/internal/system/hooked"
)

// readDirectory is getdents64(2).
func (f *openFile) readDirectory(p []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	buffer := hooked.GetScratch()
	defer buffer.Release()
	records, room, full := buffer[:0], min(len(p), len(buffer)), false
	err := f.Volume.ReadDir(f.Node, uint64(f.offset), func(entry volume.Entry) bool {
		if full = len(records)+recordLen(entry) > room; !full {
			records, f.offset = appendRecord(records, entry), int64(entry.Cookie)
		}
		return !full
	})
	switch {
	case len(records) > 0:
		return copy(p, records), nil
	case full:
		return 0, syscall.EINVAL
	}
	return 0, err
}

// recordLen counts the NUL after the name, and the padding to eight bytes.
func recordLen(entry volume.Entry) int {
	return (int(unsafe.Offsetof(unix.Dirent{}.Name)) + len(entry.Name) + 8) &^ 7
}

// appendRecord appends a struct linux_dirent64.
func appendRecord(b []byte, entry volume.Entry) []byte {
	const typeShift = 12 // from S_IFDIR to DT_DIR
	end := len(b) + recordLen(entry)
	b = binary.NativeEndian.AppendUint64(b, uint64(entry.Ino))
	b = binary.NativeEndian.AppendUint64(b, entry.Cookie)
	b = binary.NativeEndian.AppendUint16(b, uint16(recordLen(entry)))
	b = append(append(b, byte(linuxMode(entry.Type)>>typeShift)), entry.Name...)
	return append(b, make([]byte, end-len(b))...)
}
