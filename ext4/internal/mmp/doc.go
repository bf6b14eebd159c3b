// Package mmp is ext4's multiple mount protection, which keeps two machines
// from writing to one volume. The writer changes a sequence number in one block
// every few seconds, and whoever wants the volume first watches that number
// stand still. Linux (fs/ext4/mmp.c) and e2fsprogs (lib/ext2fs/mmp.c) do the same.
//
// The one type is Claim. It has a goroutine of its own, and one other goroutine may call it.
package mmp
