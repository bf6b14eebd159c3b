// Package ext4 reads and writes an ext4 volume from user space, on a device
// such as those of package nvme. Linux mounts what it writes, and the other
// way round. Format the device with mke2fs -t ext4.
//
//	dev, err := nvme.Open("file:disk.img")
//	...
//	defer dev.Close()
//	fsys, err := ext4.Open(dev)
//	...
//	defer fsys.Close()
//	err = fsys.WriteFile("notes.txt", data, 0o644)
//
// An [FS] is an [io/fs.FS], and has methods shaped like the functions of
// package os. They fail as those do on Linux: with a *[io/fs.PathError] or an
// *[os.LinkError] around a [syscall.Errno].
//
// Names are those of package io/fs: "a/b", not "/a/b" or "a/../b", and "." for
// the root. They need not be UTF-8. Symbolic links never lead out of the
// volume: an absolute target starts at its root.
//
// Whoever has the device has everything on it, so permissions are stored and
// not checked. New files belong to the process's user and group. They get
// their directory's default access control list, or else [Config.Umask] applies.
//
// As on Linux, a change that has returned survives the death of the process. It
// survives a power cut once [File.Sync], [FS.Sync] or [FS.Close] has returned,
// and otherwise after about five seconds. While the device is away, calls on a
// writable volume wait for it; see [Config.MaxOutage].
//
// Any goroutine may call any function or method.
package ext4
