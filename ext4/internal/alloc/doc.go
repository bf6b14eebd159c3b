// Package alloc decides which blocks and inodes are used next. It owns the group
// descriptors and the bitmaps (group.go), and has one allocator for blocks
// (blocks.go) and one for inodes (inodes.go). It also knows the system zones,
// which are the blocks that no file may own (zones.go).
//
// The main type is Allocator. Callers hold the volume's lock, and no method
// releases it. The methods that change a bitmap must run in a step of package metacache.
package alloc
