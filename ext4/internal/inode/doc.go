// Package inode loads, changes, allocates and frees the entries of a volume's
// inode tables (inode.go), and counts the blocks that each inode owns (blocks.go).
//
// An Inode is a view into a cached block, and a Table hands them out. Callers
// hold the volume's lock, and no method releases it. The methods that change
// anything must run in a step of package metacache.
package inode
