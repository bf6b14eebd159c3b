package volume

import (
	"io"
	"io/fs"

	"github.com/duet/duet/ext4/internal/acl"
	"github.com/duet/duet/ext4/internal/extent"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/readcache"
)

const (
	minCacheBytes = 2 << 20
	// The caches of metadata blocks and of unwritten contents are on Go's heap, and so are kept small.
	maxMetadataBytes = 128 << 20
	maxWriteBytes    = 16 << 20

	minorBits = 20
)

// A cacheBudget divides Options.CacheBytes among a volume's caches.
type cacheBudget struct {
	metadata, write int64
	read            *readcache.Pool
}

func newCacheBudget(size int64) (b cacheBudget, err error) {
	total := size
	if size == 0 {
		total = readcache.SharedBytes() / 2
	}
	total = max(total, minCacheBytes)
	b.metadata, b.write = min(total/4, maxMetadataBytes), min(total/4, maxWriteBytes)
	if size == 0 {
		b.read, err = readcache.Shared()
	} else {
		b.read, err = readcache.NewPool(total - b.metadata - b.write)
	}
	return b, err
}

// A warmCache is the read cache in the volume's terms. Its methods that look things up take no lock.
// Those that remember things need the volume's lock, and must not run in a step, which may be undone.
type warmCache struct {
	*readcache.Cache
	geo *layout.Geometry
}

func (c warmCache) stat(n Node, a *Attr) bool {
	var r readcache.Attributes
	if !c.Attributes(n, &r) {
		return false
	}
	a.Node, a.Mode, a.Links, a.UID, a.GID = n, r.Mode, r.Links, r.UID, r.GID
	a.Size, a.Allocated, a.Major, a.Minor = r.Size, r.Allocated, r.Device>>minorBits, r.Device&layout.MaxMinor
	a.Atime, a.Mtime, a.Ctime, a.ACL = r.Time(0), r.Time(1), r.Time(2), acl.List(r.ACL())
	return true
}

func (c warmCache) remember(a *Attr) {
	r := readcache.Attributes{
		Generation: a.Node.Generation, Mode: a.Mode, Links: a.Links, UID: a.UID, GID: a.GID,
		Size: a.Size, Allocated: a.Allocated, Device: a.Major<<minorBits | a.Minor,
	}
	r.SetTimes(a.Atime, a.Mtime, a.Ctime)
	if r.SetACL(string(a.ACL)) {
		c.StoreAttributes(a.Node.Ino, &r)
	}
}

// named reports that a file is known to exist and to have a name.
func (c warmCache) named(n Node) bool {
	var r readcache.Attributes
	return c.Attributes(n, &r) && r.Links > 0
}

// lookup reports whether the cache knows of a name. If the name is there, it fills a.
func (c warmCache) lookup(dir Node, name string, a *Attr) (exists, known bool) {
	switch n, ok := c.Lookup(dir, name); {
	case name == ".":
		return true, c.stat(dir, a) && a.Mode.IsDir() && a.Links > 0
	case !ok:
		return false, false
	case n == Node{}:
		return false, c.named(dir)
	default:
		return true, c.stat(n, a) && a.Links > 0
	}
}

// A cachedRead is what the cache had of a read.
type cachedRead struct {
	// count bytes were copied, from this version of the file.
	count   int
	version uint64
	mark    uint8
	// whole says that those are all that the file has for the read.
	whole bool
}

func (c warmCache) readAt(n Node, p []byte, off int64) (r cachedRead) {
	r.version = c.Version(n.Ino)
	var a readcache.Attributes
	if off < 0 || !c.Attributes(n, &a) || a.Mode&fs.ModeType != 0 || a.Size < 0 || a.Size > c.geo.Bytes(extent.EndOfFiles) {
		return r
	}
	p = within(p, off, a.Size)
	r.count, r.mark = c.Read(n.Ino, p, off)
	if c.Version(n.Ino) != r.version {
		clear(p[:r.count]) // the inode may be another file's by now
		return cachedRead{mark: r.mark}
	}
	r.whole = r.count == len(p)
	return r
}

// within is the part of p, which is to be read from off, that a file of the given size fills.
func within(p []byte, off, size int64) []byte { return p[:min(int64(len(p)), max(0, size-off))] }

// readResult is that of io.ReaderAt for a read into p that met no error.
func readResult(p []byte, count int) (int, error) {
	if count < len(p) {
		return count, io.EOF
	}
	return count, nil
}

// attrAndRemember is attr, and lets later calls do without the volume's lock.
func (v *Volume) attrAndRemember(in inode.Inode) (Attr, error) {
	a, err := v.attr(in)
	if err == nil {
		v.warm.remember(&a)
	}
	return a, err
}
