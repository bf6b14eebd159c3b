// Package extent maps the blocks of a file to blocks of the disk. It reads
// extent trees (extent.go) and changes them (edit.go, punch.go). It also reads the block
// pointers of ext2 and ext3 (pointers.go), but does not change them.
//
// The main types are Trees and Mapping. Callers hold the volume's lock, and no
// method releases it. The methods that change a tree must run in a step of package metacache.
package extent
