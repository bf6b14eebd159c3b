package volume

import (
	"cmp"
	"io/fs"
	"math"
	"slices"

	"github.com/duet/duet/ext4/internal/layout"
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
	dotCookie    = 1
	dotDotCookie = 2
	lastCookie   = math.MaxInt64
)

// hashCookie orders names of one hash by a second, because the index's own may have no more bits.
func hashCookie(hash uint32, name []byte) uint64 {
	return max(dotDotCookie+1, uint64(hash)<<31|uint64(layout.NewCRC.Bytes(name)))
}

func isDots(name string) bool { return name == "." || name == ".." }

// ReadDir yields the entries after a cookie, or from "." on if it is zero,
// until yield returns false. A name that is there throughout comes exactly once.
func (v *Volume) ReadDir(n Node, cookie uint64, yield func(Entry) bool) error {
	for first := true; first || cookie < lastCookie; first = false {
		entries, next, err := v.readDirBatch(n, cookie)
		if err != nil {
			return err
		}
		for _, e := range entries {
			if !yield(e) {
				return nil
			}
		}
		cookie = next
	}
	return nil
}

func (v *Volume) readDirBatch(n Node, cookie uint64) (entries []Entry, next uint64, err error) {
	if err := v.enter(); err != nil {
		return nil, 0, err
	}
	defer v.leave()
	dir, err := v.directory(n)
	if err != nil || cookie >= lastCookie {
		return nil, lastCookie, err
	}
	if cookie < dotDotCookie {
		parent, err := v.dotDot(dir)
		dots := []Entry{{".", dir.ino, fs.ModeDir, dotCookie}, {"..", parent.Ino, fs.ModeDir, dotDotCookie}}
		return dots[cookie:], dotDotCookie, err
	}
	if entries, next, err = v.list(dir, cookie); err != nil {
		return nil, 0, err
	}
	for i, e := range entries {
		if e.Type == layout.UnknownKind.Mode() { // ext2 need not record it
			in, err := v.named(e.Ino)
			if err != nil {
				return nil, 0, err
			}
			entries[i].Type = in.Kind().Mode()
		}
	}
	return entries, next, nil
}

// list returns about a block's names, perhaps none, and a higher cookie to go on from.
func (v *Volume) list(dir inode, cookie uint64) (entries []Entry, next uint64, err error) {
	collect := func(b *buffer, cookieOf func(layout.Dirent) uint64) {
		for d := range leafOf(b).All() {
			if c := cookieOf(d); c > cookie && !isDots(string(d.Name)) {
				entries = append(entries, Entry{string(d.Name), d.Ino, d.Kind.Mode(), c})
			}
		}
	}
	byHash := func(version layout.HashVersion, b *buffer) {
		collect(b, func(d layout.Dirent) uint64 { return hashCookie(v.geo.Hash(version, d.Name), d.Name) })
	}
	next = lastCookie
	switch {
	case v.indexed(dir):
		next, err = v.visitHashes(dir, uint32((cookie+1)>>31)&^1, byHash)
	case v.indexable(dir):
		err = v.scanLeaves(dir, 0, func(_ uint64, b *buffer) bool {
			byHash(v.geo.DefaultHash, b)
			return true
		})
	default:
		err = v.scanLeaves(dir, (cookie-dotDotCookie)/uint64(v.geo.BlockSize), func(logical uint64, b *buffer) bool {
			start := uint64(v.bytes(logical)) + dotDotCookie
			collect(b, func(d layout.Dirent) uint64 { return start + uint64(d.Offset) + 1 })
			if len(entries) > 0 {
				next = start + uint64(v.geo.BlockSize)
			}
			return len(entries) > 0
		})
	}
	if err == nil && (next <= cookie || slices.ContainsFunc(entries, func(e Entry) bool { return e.Cookie > next })) {
		err = v.damaged("the index of directory %d is out of order", dir.ino)
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Cookie, b.Cookie) })
	return entries, next, err
}

// visitHashes visits the first leaf for a hash, and the next ones as long as
// they share a hash. It returns the highest cookie that those cover.
func (v *Volume) visitHashes(dir inode, hash uint32, visit func(layout.HashVersion, *buffer)) (uint64, error) {
	var path indexPath
	err := v.openIndex(&path, dir)
	if err == nil {
		err = v.seek(&path, hash)
	}
	for seen := map[uint64]bool{}; err == nil; {
		var b *buffer
		if b, err = v.leafAt(&path); err != nil {
			break
		}
		if seen[b.block] {
			return 0, v.damaged("the index of directory %d has a leaf twice", dir.ino)
		}
		seen[b.block] = true
		visit(path.root().Hash(), b)
		v.passed(b)
		switch next, level := path.nextHash(); {
		case level < 0:
			return lastCookie, nil
		case next&1 == 0:
			return max(1, uint64(next)<<31) - 1, nil
		default:
			err = v.advance(&path, level)
		}
	}
	return 0, err
}

// empty reports that a directory has no names but "." and "..".
func (v *Volume) empty(dir inode) (bool, error) {
	for cookie := uint64(dotDotCookie); cookie < lastCookie; {
		entries, next, err := v.list(dir, cookie)
		if err != nil || len(entries) > 0 {
			return false, err
		}
		cookie = next
	}
	return true, nil
}
