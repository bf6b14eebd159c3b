package readcache

import "github.com/duet/duet/ext4/internal/slab"

// PageSize is the unit in which file contents are cached. The cache may have
// only the start of a page, and never has anything beyond the end of a file.
const PageSize = 4096

// PageOf is the page in which an offset lies.
func PageOf(off int64) uint64 { return uint64(off) / PageSize }

// PagesFor is the number of pages that size bytes take.
func PagesFor(size int64) uint64 { return (uint64(size) + PageSize - 1) / PageSize }

func (c *Cache) page(ino uint32, off int64) slab.Key {
	return slab.Key{Owner: c.owner(ino), Index: PageOf(off)}
}

// Version changes whenever a file's contents have. What a reader finds between two
// calls that give the same version holds all or nothing of each change.
func (c *Cache) Version(ino uint32) uint64 { return c.versions[ino%versionCount].Load() }

// Read copies as much of the start of p as is cached. It returns the highest mark that it was the first to meet.
func (c *Cache) Read(ino uint32, p []byte, off int64) (n int, mark uint8) {
	for n < len(p) {
		at := off + int64(n)
		count, m := c.pool.pages.Read(c.page(ino, at), p[n:], int(at%PageSize))
		if count == 0 {
			break
		}
		n, mark = n+count, max(mark, m)
	}
	return n, mark
}

// Has reports that the page which starts at off is cached whole, in a file of the given size.
func (c *Cache) Has(ino uint32, off, size int64) bool {
	return int64(c.pool.pages.Len(c.page(ino, off))) >= min(PageSize, size-off)
}

// Fill stores contents that start at a page. A reader has already had them up to the
// offset readTo. The first page gets the mark, which means nothing to the cache.
func (c *Cache) Fill(ino uint32, p []byte, off, readTo int64, mark uint8) {
	for len(p) > 0 {
		n := min(len(p), PageSize)
		c.pool.pages.Put(c.page(ino, off), p[:n], int(min(max(readTo-off, 0), int64(n))), mark)
		p, off, mark = p[n:], off+int64(n), 0
	}
	c.pool.grew()
}

// An Update is a change to a range of a file's pages. While it lasts, readers miss
// those pages, and nobody may Fill them or make another Update of them.
type Update struct {
	cache    *Cache
	ino      uint32
	from, to uint64
	hidden   int
}

// BeginUpdate must come before any change to the pages in [from, to).
func (c *Cache) BeginUpdate(ino uint32, from, to uint64) Update {
	return Update{c, ino, from, to, c.pool.pages.Hide(c.owner(ino), from, to)}
}

// Cached reports that the cache had any of the pages.
func (u *Update) Cached() bool { return u.hidden > 0 }

// Wrote says that writing p was the whole change, so that its pages need not be read again.
// With add, it also stores those that the cache did not have.
func (u *Update) Wrote(p []byte, off int64, add bool) {
	c := u.cache
	c.versions[u.ino%versionCount].Add(1)
	for len(p) > 0 {
		skip := int(off % PageSize)
		n := min(len(p), PageSize-skip)
		c.pool.pages.Patch(c.page(u.ino, off), p[:n], skip, add)
		p, off = p[n:], off+int64(n)
	}
	c.pool.grew()
}

// End forgets the pages that Wrote has not brought up to date.
func (u *Update) End() {
	c := u.cache
	c.versions[u.ino%versionCount].Add(1)
	if u.Cached() {
		c.pool.pages.DeleteHidden(c.owner(u.ino), u.from, u.to)
	}
}

// ForgetContents must come before a file of the given size is deleted.
func (c *Cache) ForgetContents(ino uint32, size int64) {
	c.pool.pages.DeleteRange(c.owner(ino), 0, PagesFor(size))
	c.versions[ino%versionCount].Add(1)
}
