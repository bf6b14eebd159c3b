//go:build linux && (amd64 || arm64)

package files

import (
	"encoding/binary"
	"io/fs"
	"math"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/mounts"
	"github.com/duet/duet/ext4/internal/setid"
	"github.com/duet/duet/ext4/internal/volume"
)

// sectorSize is the unit of st_blocks.
const sectorSize = 512

// linuxMode and fileMode use the inode's own encoding, which is Linux's.
func linuxMode(mode fs.FileMode) uint32 { return uint32(layout.EncodeMode(mode)) }

// fileMode takes a mode without a type for a regular file's.
func fileMode(mode uint32) fs.FileMode {
	if mode&unix.S_IFMT == 0 {
		mode |= unix.S_IFREG
	}
	return layout.DecodeMode(uint16(mode))
}

// setNumber is for the fields whose size depends on the architecture.
func setNumber[T int32 | int64 | uint32 | uint64](field *T, value int64) { *field = T(value) }

func timespecOf(t time.Time) unix.Timespec {
	return unix.Timespec{Sec: t.Unix(), Nsec: int64(t.Nanosecond())}
}

func putStat(m *mounts.Mount, a *volume.Attr, stat *unix.Stat_t) error {
	if stat == nil {
		return syscall.EFAULT
	}
	*stat = unix.Stat_t{
		Dev: m.Device, Ino: uint64(a.Node.Ino), Mode: linuxMode(a.Mode), Uid: a.UID, Gid: a.GID, Rdev: unix.Mkdev(a.Major, a.Minor),
		Size: a.Size, Blocks: a.Allocated / sectorSize, Atim: timespecOf(a.Atime), Mtim: timespecOf(a.Mtime), Ctim: timespecOf(a.Ctime),
	}
	setNumber(&stat.Nlink, int64(a.Links))
	setNumber(&stat.Blksize, int64(m.BlockSize))
	return nil
}

func putStatx(m *mounts.Mount, a *volume.Attr, stat *unix.Statx_t) error {
	if stat == nil {
		return syscall.EFAULT
	}
	stamp := func(t time.Time) unix.StatxTimestamp {
		return unix.StatxTimestamp{Sec: t.Unix(), Nsec: uint32(t.Nanosecond())}
	}
	*stat = unix.Statx_t{
		Mask: unix.STATX_BASIC_STATS, Blksize: uint32(m.BlockSize), Nlink: a.Links, Uid: a.UID, Gid: a.GID, Mode: uint16(linuxMode(a.Mode)),
		Ino: uint64(a.Node.Ino), Size: uint64(a.Size), Blocks: uint64(a.Allocated / sectorSize),
		Atime: stamp(a.Atime), Mtime: stamp(a.Mtime), Ctime: stamp(a.Ctime),
		Rdev_major: a.Major, Rdev_minor: a.Minor, Dev_major: unix.Major(m.Device), Dev_minor: unix.Minor(m.Device),
	}
	return nil
}

func putStatfs(m *mounts.Mount, stat *unix.Statfs_t) error {
	if stat == nil {
		return syscall.EFAULT
	}
	u := m.Volume.Usage()
	size := int64(u.BlockSize)
	*stat = unix.Statfs_t{
		Type: unix.EXT4_SUPER_MAGIC, Bsize: size, Frsize: size, Namelen: unix.NAME_MAX,
		Blocks: uint64(u.Bytes / size), Bfree: uint64(u.FreeBytes / size), Bavail: uint64(u.FreeBytes / size),
		Files: uint64(u.Inodes), Ffree: uint64(u.FreeInodes),
		Flags: int64(unix.ST_NOATIME | unix.ST_NODEV | unix.ST_NOEXEC | flagIf(u.ReadOnly, unix.ST_RDONLY)),
	}
	stat.Fsid.Val = [2]int32{int32(binary.LittleEndian.Uint32(u.UUID[:])), int32(binary.LittleEndian.Uint32(u.UUID[4:]))}
	return nil
}

// access answers as Linux does to root, since whoever has the device has everything on it.
func access(m *mounts.Mount, mode fs.FileMode, wanted int) error {
	switch {
	case wanted&^(unix.R_OK|unix.W_OK|unix.X_OK) != 0:
		return syscall.EINVAL
	case wanted&unix.W_OK != 0 && m.Volume.ReadOnlyReason() != nil:
		return syscall.EROFS
	case wanted&unix.X_OK != 0 && !mode.IsDir() && mode&0o111 == 0:
		return syscall.EACCES
	}
	return nil
}

func change(f mounts.File, c volume.Change) error {
	_, err := f.Volume.Change(f.Node, c)
	return err
}

func chmod(f mounts.File, mode uintptr) error {
	return change(f, volume.Change{Mode: new(fileMode(uint32(mode) &^ unix.S_IFMT))})
}

func chown(f mounts.File, uid, gid uint32) error {
	const keep = math.MaxUint32
	attr, err := f.Volume.Stat(f.Node)
	if err != nil {
		return err
	}
	var c volume.Change
	if uid != keep {
		c.UID = &uid
	}
	if gid != keep {
		c.GID = &gid
	}
	if mode := setid.Drop(attr.Mode); mode != attr.Mode {
		c.Mode = &mode
	}
	return change(f, c)
}

func truncate(f mounts.File, size int64) error {
	if size < 0 {
		return syscall.EINVAL
	}
	return change(f, volume.Change{Size: &size})
}

// setTimes is utimensat(2).
func setTimes(f mounts.File, given *[2]unix.Timespec) error {
	if given == nil {
		given = &[2]unix.Timespec{{Nsec: unix.UTIME_NOW}, {Nsec: unix.UTIME_NOW}}
	}
	var times [2]*time.Time
	now := time.Now()
	for i, t := range given {
		switch {
		case t.Nsec == unix.UTIME_OMIT:
		case t.Nsec == unix.UTIME_NOW:
			times[i] = &now
		case t.Nsec < 0 || t.Nsec >= int64(time.Second):
			return syscall.EINVAL
		default:
			times[i] = new(time.Unix(t.Unix()))
		}
	}
	if times == [2]*time.Time{} {
		return nil
	}
	return change(f, volume.Change{Atime: times[0], Mtime: times[1]})
}
