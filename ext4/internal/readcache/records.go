package readcache

import (
	"encoding/binary"
	"hash/maphash"
	"io/fs"
	"time"
	"unsafe"

	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/slab"
)

// recordSize bounds a record. What does not fit is not cached: a name over 116 bytes, a link's
// target over 124, or the attributes of a file whose access control list takes over 48.
const recordSize = 128

// The indexes of an inode's records. Those of a directory's names are hashes with the top bit set.
const (
	attributesIndex = iota
	targetIndex
	nameBit = 1 << 63
)

var native = binary.NativeEndian

// Attributes are what stat(2) says of a file, without pointers.
type Attributes struct {
	Size, Allocated int64
	seconds         [3]int64
	nanoseconds     [3]int32
	Generation      uint32
	Mode            fs.FileMode
	Links, UID, GID uint32
	// Device has the major number above the 20 bits of the minor one.
	Device  uint32
	aclSize uint32
	acl     [48]byte
}

var _ [recordSize]byte = [unsafe.Sizeof(Attributes{})]byte{}

func (a *Attributes) bytes() []byte { return (*[recordSize]byte)(unsafe.Pointer(a))[:] }

// SetTimes sets the times of the last access, modification and change.
func (a *Attributes) SetTimes(access, modification, change time.Time) {
	for i, t := range [...]time.Time{access, modification, change} {
		a.seconds[i], a.nanoseconds[i] = t.Unix(), int32(t.Nanosecond())
	}
}

// Time returns the argument of SetTimes with the index i.
func (a *Attributes) Time(i int) time.Time { return time.Unix(a.seconds[i], int64(a.nanoseconds[i])) }

// SetACL reports false if the list does not fit.
func (a *Attributes) SetACL(list string) bool {
	a.aclSize = uint32(copy(a.acl[:], list))
	return len(list) <= len(a.acl)
}

// ACL returns what SetACL was given.
func (a *Attributes) ACL() string { return string(a.acl[:a.aclSize]) }

func (c *Cache) record(ino uint32, index uint64) slab.Key {
	return slab.Key{Owner: c.owner(ino), Index: index}
}

func (c *Cache) store(k slab.Key, record []byte) {
	if len(record) <= recordSize {
		c.pool.records.Put(k, record, len(record), 0)
		c.pool.grew()
	}
}

// Attributes fills a, and reports whether it could.
func (c *Cache) Attributes(n inode.Node, a *Attributes) bool {
	size, _ := c.pool.records.Read(c.record(n.Ino, attributesIndex), a.bytes(), 0)
	return size > 0 && a.Generation == n.Generation
}

// StoreAttributes stores those of an inode.
func (c *Cache) StoreAttributes(ino uint32, a *Attributes) {
	c.store(c.record(ino, attributesIndex), a.bytes())
}

// ForgetInode must come before any change to an inode.
func (c *Cache) ForgetInode(ino uint32) { c.pool.records.DeleteRange(c.owner(ino), 0, targetIndex+1) }

// Target returns that of a symbolic link, or "".
func (c *Cache) Target(n inode.Node) string {
	var record [recordSize]byte
	size, _ := c.pool.records.Read(c.record(n.Ino, targetIndex), record[:], 0)
	if size == 0 || native.Uint32(record[:]) != n.Generation {
		return ""
	}
	return string(record[4:size])
}

// StoreTarget stores that of a symbolic link.
func (c *Cache) StoreTarget(n inode.Node, target string) {
	record := native.AppendUint32(make([]byte, 0, recordSize), n.Generation)
	c.store(c.record(n.Ino, targetIndex), append(record, target...))
}

func (c *Cache) name(dir uint32, name string) slab.Key {
	return c.record(dir, maphash.String(c.seed, name)|nameBit)
}

// Lookup returns what StoreName was given.
func (c *Cache) Lookup(dir inode.Node, name string) (n inode.Node, ok bool) {
	var record [recordSize]byte
	size, _ := c.pool.records.Read(c.name(dir.Ino, name), record[:], 0)
	if size == 0 || native.Uint32(record[:]) != dir.Generation || string(record[12:size]) != name {
		return n, false
	}
	return inode.Node{Ino: native.Uint32(record[4:]), Generation: native.Uint32(record[8:])}, true
}

// StoreName stores what a name in a directory refers to, or the zero Node if the name is not there.
func (c *Cache) StoreName(dir inode.Node, name string, n inode.Node) {
	record := make([]byte, 0, recordSize)
	for _, word := range [...]uint32{dir.Generation, n.Ino, n.Generation} {
		record = native.AppendUint32(record, word)
	}
	c.store(c.name(dir.Ino, name), append(record, name...))
}

// ForgetName must come before a name is added, removed or made to refer to another inode.
func (c *Cache) ForgetName(dir uint32, name string) { c.pool.records.Delete(c.name(dir, name)) }
