// Package volume is the ext4 file system, by inode.
package volume
