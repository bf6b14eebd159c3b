//go:build linux

package suite

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/process"
)

// The large file is at least leastFileMiB, and a volume has room for it and its journal.
const (
	leastFileMiB, mostFileMiB = 16, 1 << 20
	volumeSlack               = 128 << 20
)

// A disk is a temporary folder of image files. Each is written once, when a
// contestant first needs it, and in full, so that it behaves as a drive does:
// no read meets a hole, and no write has to allocate.
type disk struct {
	dir      string
	fileSize int64
	inMemory bool
}

// UseDisk puts the storage cases' files in a temporary folder within dir, and
// sets the size of their large file. It comes before [Cases].
func (w *Workspace) UseDisk(dir string, fileMiB int) error {
	if fileMiB < leastFileMiB || fileMiB > mostFileMiB {
		return fmt.Errorf("a large file of %d MiB is out of range; choose from %d to %d", fileMiB, leastFileMiB, mostFileMiB)
	}
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = os.MkdirTemp(dir, "duet-bench-")
	}
	if err != nil {
		return fmt.Errorf("%w; for the disk images, name a folder that you can write", err)
	}
	var system unix.Statfs_t
	w.disk = disk{dir, int64(fileMiB) * image.Chunk, unix.Statfs(dir, &system) == nil && system.Type == unix.TMPFS_MAGIC}
	return nil
}

func (d disk) path(name string) string { return filepath.Join(d.dir, name) }
func (d disk) url(name string) string  { return "file:" + d.path(name) }

func (d disk) note() string {
	if d.inMemory {
		return "the files are on tmpfs, so NO DISK was measured; name a folder on one with --disk-dir"
	}
	return "all files are on one disk; in a virtual machine, the host may cache it for every contestant alike"
}

// makeImage leaves one that is there as it is.
func (d disk) makeImage(name string, size int64) error {
	f, err := os.OpenFile(d.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	buffer := make([]byte, image.Chunk)
	image.Noise(buffer)
	if err := errors.Join(image.Write(f, size, buffer), f.Close(), evict(f.Name())); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}

// makeVolume puts a new file system in an image.
func (d disk) makeVolume(name string) error { return d.makeVolumeFor(name, d.fileSize) }

// makeVolumeFor is makeVolume with room for size bytes of files, and more arguments for mke2fs.
func (d disk) makeVolumeFor(name string, size int64, args ...string) error {
	if err := d.makeImage(name, (size+size/8)/image.Chunk*image.Chunk+volumeSlack); err != nil {
		return err
	}
	mke2fs := exec.Command("mke2fs", append(args, "-q", "-F", "-t", "ext4", "-b", "4096", "-E", "nodiscard", d.path(name))...)
	mke2fs.Env = append(os.Environ(), "UNIX_IO_NOZEROOUT=1") // or it leaves unwritten ranges in the image
	if output, err := mke2fs.CombinedOutput(); err != nil {
		return fmt.Errorf("mke2fs: %w: %s", err, output)
	}
	return evict(d.path(name))
}

// makeFolder gives a peer an empty one.
func (d disk) makeFolder(name string) error {
	return errors.Join(os.RemoveAll(d.path(name)), os.Mkdir(d.path(name), 0o755))
}

// evict takes one file out of the page cache.
func evict(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED), f.Close())
}

// onVolume gives a contestant a new volume, in the image of that name.
func (w *Workspace) onVolume(name string, c Contestant) Contestant {
	c.tools, c.prepare = []string{"mke2fs"}, func() error { return w.disk.makeVolume(name) }
	return c
}

// onVolumes is [direct] for a server that needs a volume to itself.
func (w *Workspace) onVolumes(server func(url string) process.Command) []Contestant {
	all := direct(process.Command{})
	for i, c := range all {
		c.servers = []process.Command{server(w.disk.url(volumeName(i)))}
		all[i] = w.onVolume(volumeName(i), c)
	}
	return all
}

func volumeName(i int) string { return fmt.Sprintf("volume%d.img", i) }
