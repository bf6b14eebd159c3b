// Package volume is the ext4 file system, with files named by inode and not by
// path. Packages ext4 and nfs are built on it. It checks no permissions, and acts
// as root. docs/ext4.md lists the features, bounds and promises after a crash.
//
// The main type is Volume, which any goroutine may call. An error is a bare
// syscall.Errno or fs.ErrClosed, or it wraps ErrDamaged or the device's error.
//
// # Parts
//
// A Volume carries out each call with the help of these packages. Each depends
// only on those that are listed after it.
//
//	commit      when and how changes become durable
//	readcache   copies of contents, attributes and names, for readers that take no lock
//	orphan      inodes whose truncation or deletion must outlast a crash
//	directory   names
//	xattr       extended attributes and access control lists
//	extent      where a file's blocks lie
//	inode       the inode tables
//	alloc       free blocks and inodes
//	metacache   metadata in memory, and its changes in steps and transactions
//	datacache   file contents that are yet to be written
//	redo        uncommitted changes, for a process that outlives this one
//	jbd2, mmp   the journal's format; the claim against other machines
//	disk        the device, its outages and its other users
//	cow         snapshots of the device for other programs
//	layout      the on-disk format
//
// # Locking
//
// One mutex, the volume's lock, guards all metadata. Each exported method takes
// it, unless the read cache has the answer. The lock is held while most blocks of metadata are read, but never while file
// contents move or the device flushes.
//
// A method whose name ends in Unlocking is called with the lock held, may release
// it, and holds it again when it returns. Other calls run meanwhile, and the cache
// may evict buffers, so the caller must load its inodes again afterwards. No other
// method releases its caller's lock, and a test checks that.
//
// Metadata changes only inside the function that is passed to updateUnlocking.
// That function is one step: it runs with the lock held throughout, and joins
// the running transaction whole or is undone.
//
// A call that reads or writes a file's contents also locks their range of blocks
// (openfile.go). It keeps the range while the volume's lock is released, so
// calls on other ranges and files overlap with it.
//
// # Reads without the lock
//
// Lookup, Stat, Readlink, ReadAt, Hold and Release first ask the read cache
// (cached.go, holds.go). Three rules keep it true. A step makes it forget each inode
// and name before changing that. An exclusive range hides its pages for as long as
// it is locked. And the cache learns only under the lock or the range that keeps such a
// change out, or from a prefetch, which such a change cancels (readahead.go).
package volume
