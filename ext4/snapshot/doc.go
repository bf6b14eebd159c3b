// Package snapshot reads an ext4 volume that another program has open, and makes backups.
//
//	s, err := snapshot.Take("file:disk.img")
//	...
//	defer s.Close()
//	fsys, err := ext4.Config{ReadOnly: true}.Open(s)
//
// A [Snapshot] is a device that shows the volume as it was at one instant, while
// the program goes on writing. [WriteImage] copies a snapshot, or any other
// device that does not change, to a sparse image. Snapshots need Linux.
//
// Any goroutine may call any function or method.
package snapshot
