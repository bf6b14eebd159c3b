// Package mounts joins volumes to the kernel's tree of files, for one process. It reads DUET_MOUNT into a [Table],
// opens the volume of each [Mount] on first use, keeps the working directory, and finds out where a path leads.
//
// A path may enter and leave a volume any number of times, through ".." or symbolic links. [Table.Walk] follows it
// one element at a time, as path_resolution(7) describes. Most of the kernel's paths need no walk: one that
// does not name a mount point ([Table.MayName]) can reach a volume only through a symbolic link, and the kernel
// can be asked to refuse those ([OpenWithoutLinks]).
//
// Any goroutine may call any function. Its own system calls go past the hook.
package mounts
