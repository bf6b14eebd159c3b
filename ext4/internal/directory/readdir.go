package directory

import (
	"cmp"
	"io/fs"
	"math"
	"slices"

	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// An Entry is a name in a directory.
type Entry struct {
	Name string
	Ino  uint32
	Type fs.FileMode
	// Cookie resumes a listing after this entry, however the directory changes.
	// It is never zero, and fits an int64.
	Cookie uint64
}

// Cookies rise through a listing. After those of "." and "..", a cookie is made
// from the name's hash wherever names can move, and otherwise from its offset.
const (
	dotCookie = 1
	// DotDotCookie starts a listing after "." and "..".
	DotDotCookie = 2
	// LastCookie ends a listing.
	LastCookie = math.MaxInt64
)

// hashCookie adds a second hash of the name, which orders the names that share the index's hash.
func hashCookie(hash uint32, name []byte) uint64 {
	return max(DotDotCookie+1, uint64(hash)<<31|uint64(layout.NewCRC.Bytes(name)))
}

// ReadBatch returns about a block's worth of the entries after a cookie, perhaps none, and the cookie to go on from.
func (ds *Directories) ReadBatch(dir inode.Inode, cookie uint64) (entries []Entry, next uint64, err error) {
	if cookie >= LastCookie {
		return nil, LastCookie, nil
	}
	if cookie < DotDotCookie {
		parent, err := ds.DotDot(dir)
		dots := []Entry{{".", dir.Ino, fs.ModeDir, dotCookie}, {"..", parent.Ino, fs.ModeDir, DotDotCookie}}
		return dots[cookie:], DotDotCookie, err
	}
	if entries, next, err = ds.list(dir, cookie); err != nil {
		return nil, 0, err
	}
	for i, e := range entries {
		if e.Type == layout.UnknownKind.Mode() { // ext2 need not record it
			in, err := ds.inodes.LoadNamed(e.Ino)
			if err != nil {
				return nil, 0, err
			}
			entries[i].Type = in.Kind().Mode()
		}
	}
	return entries, next, nil
}

// list is ReadBatch after "." and "..", but may leave the types unknown.
func (ds *Directories) list(dir inode.Inode, cookie uint64) (entries []Entry, next uint64, err error) {
	collect := func(b *metacache.Buffer, cookieOf func(layout.Dirent) uint64) {
		for d := range leafOf(b).All() {
			if c := cookieOf(d); c > cookie && !IsDots(string(d.Name)) {
				entries = append(entries, Entry{string(d.Name), d.Ino, d.Kind.Mode(), c})
			}
		}
	}
	byHash := func(version layout.HashVersion, b *metacache.Buffer) {
		collect(b, func(d layout.Dirent) uint64 { return hashCookie(ds.geo.Hash(version, d.Name), d.Name) })
	}
	next = LastCookie
	switch {
	case ds.indexed(dir):
		next, err = ds.visitHashes(dir, uint32((cookie+1)>>31)&^1, byHash)
	case ds.indexable(dir):
		err = ds.scanLeaves(dir, 0, func(_ uint64, b *metacache.Buffer) bool {
			byHash(ds.geo.DefaultHash, b)
			return true
		})
	default:
		err = ds.scanLeaves(dir, (cookie-DotDotCookie)/uint64(ds.geo.BlockSize), func(logical uint64, b *metacache.Buffer) bool {
			start := uint64(ds.geo.Bytes(logical)) + DotDotCookie
			collect(b, func(d layout.Dirent) uint64 { return start + uint64(d.Offset) + 1 })
			if len(entries) > 0 {
				next = start + uint64(ds.geo.BlockSize)
			}
			return len(entries) > 0
		})
	}
	if err == nil && (next <= cookie || slices.ContainsFunc(entries, func(e Entry) bool { return e.Cookie > next })) {
		err = ds.disk.Damaged("the index of directory %d is out of order", dir.Ino)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Cookie, b.Cookie) })
	return entries, next, err
}

// visitHashes visits the first leaf for a hash, and the next ones as long as
// they share a hash. It returns the highest cookie that those cover.
func (ds *Directories) visitHashes(dir inode.Inode, hash uint32, visit func(layout.HashVersion, *metacache.Buffer)) (uint64, error) {
	var path indexPath
	err := ds.openIndex(&path, dir)
	if err == nil {
		err = ds.seek(&path, hash)
	}
	for seen := map[uint64]bool{}; err == nil; {
		var b *metacache.Buffer
		if b, err = ds.leafAt(&path); err != nil {
			break
		}
		if seen[b.Block] {
			return 0, ds.disk.Damaged("the index of directory %d has a leaf twice", dir.Ino)
		}
		seen[b.Block] = true
		visit(path.root().Hash(), b)
		ds.cache.DropIfFull(b)
		switch next, level := path.nextHash(); {
		case level < 0:
			return LastCookie, nil
		case next&1 == 0:
			return max(1, uint64(next)<<31) - 1, nil
		default:
			err = ds.advance(&path, level)
		}
	}
	return 0, err
}

// empty reports that a directory has no names but "." and "..".
func (ds *Directories) empty(dir inode.Inode) (bool, error) {
	for cookie := uint64(DotDotCookie); cookie < LastCookie; {
		entries, next, err := ds.list(dir, cookie)
		if err != nil || len(entries) > 0 {
			return false, err
		}
		cookie = next
	}
	return true, nil
}
