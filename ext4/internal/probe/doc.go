// Package probe finds out what a disk holds, from the signatures that blkid
// also looks for. Opening a volume uses it so that Duet never advises erasing a
// disk that has data, and never writes to one member of a RAID array.
//
// [Explain] is for a disk without an ext4 superblock, and [CheckWhole] for a
// disk with one. Both only read, in pieces that are aligned to 64 KiB, and keep
// no state, so any goroutine may call them.
package probe
