// Package volume is the ext4 file system, by inode. Any goroutine may call a
// Volume. It checks no permissions, and acts as root.
//
// An error is a bare syscall.Errno, or fs.ErrClosed, or wraps ErrDamaged or the device's error.
//
// # Features
//
// Read and written: blocks of 1, 2 and 4 KiB; extent, 64bit, flex_bg, meta_bg,
// sparse_super, sparse_super2, resize_inode, metadata_csum, metadata_csum_seed,
// uninit_bg, dir_index (every hash), large_dir, dir_nlink, huge_file, extra_isize,
// orphan_file. Extended attributes are kept, but not read, set or inherited, and
// a change of mode leaves an access control list as it is. Reads do not set the
// time of access. The flags immutable and append-only are obeyed.
//
// Read-only, with the cause in ReadOnlyReason: ext2 and ext3; no journal, or one
// on another device; mmp, ea_inode, quota, project, verity, and any unknown
// ro_compat feature; blocks smaller than the device's; a volume marked as having errors.
//
// Refused by name, with errors.ErrUnsupported: inline_data, encrypt, casefold,
// bigalloc, any unknown incompat feature, blocks over 4 KiB, and a replay of a
// journal that is on another device or has fast_commit. A clean volume with
// fast_commit is written with ordinary commits.
//
// On a volume converted from ext3, a file or directory that still has block
// pointers can be read and overwritten; growing, truncating or deleting it gives
// EPERM (chattr +e converts it). A directory of several blocks that has no index,
// as mke2fs -d makes them, is searched from end to end (e2fsck -fD indexes it).
//
// # Durability
//
// The journal works in ordered mode. After a crash, names and attributes are as
// they were between two calls, no earlier than the last commit. Each byte of a
// file has a value that it had since it was last synced, and never another file's.
// A write that was not synced may be there in part. All this assumes that the
// device writes a sector of 512 bytes whole or not at all.
//
// A commit comes with Sync, SyncNode or SyncData, or five seconds after a change.
// It writes the pending contents and the log side by side, flushes, writes the
// commit block and flushes again. Syncs that come meanwhile share the next commit.
// Truncating a file to the middle of a block commits at once.
//
// A small commit is one that frees no blocks and has at most 256 KiB of contents
// (and an eighth of the journal), in writes under 64 KiB. From the 33rd since Open,
// a small commit puts those contents in the log too, and costs one write and one
// flush. For that the journal changes from a CRC-32C of each block
// (journal_checksum_v3) to a CRC-32 of each transaction (journal_checksum with
// journal_async_commit). Linux and e2fsck replay both.
//
// After damage is found, or any error of the device, nothing more is written and
// what was not durable is lost. Reads go on. Syncs and Close return the cause, and
// other changes an error that wraps both it and EROFS.
//
// # Bounds
//
// Half of Options.CacheBytes holds file contents, of which a quarter, and at most
// 4 MiB, waits to be written. Writes of 64 KiB or more bypass it, and so do such
// reads of files over 1 MiB. Smaller sequential reads bring 256 KiB ahead. The
// other half holds metadata. On top of that come a transaction of at most a quarter
// of that half (and of the journal), committed blocks of up to half of it that are
// not yet in their places, and the group descriptors: 512 KiB for each TiB.
//
// A name has at most 255 bytes, a link's target less than a block, a file 65,000
// names and 2^32-1 blocks. File contents leave the last 8 free blocks to metadata;
// the blocks that mke2fs reserves for root are used like any other.
//
// # Structure
//
// One mutex guards all metadata, and is held while a block of it is read, but
// never while file contents move or the device flushes. A call changes metadata in
// steps (step.go), each of which joins the running transaction whole or is undone.
// A call at a file's contents claims their range (hold.go), so calls at other
// ranges and files overlap with it.
package volume
