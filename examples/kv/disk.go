package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/duet/duet/examples/kv/internal/store"
	"github.com/duet/duet/examples/kv/internal/wal"
	"github.com/duet/duet/ext4"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/nvme"
)

const (
	folderName = "kv"
	// cacheBytes is small because the files are read only once, at the start.
	cacheBytes = 16 << 20
	logReserve = 4 << 20
	logGarbage = 64 << 20
	// commitOverdue is how late a commit may be before --sync second stops acknowledging. Redis waits as long.
	commitOverdue = 2 * time.Second
)

// A disk is the log, with the volume and the device that hold it.
type disk struct {
	device *nvme.Device
	volume *ext4.FS
	log    *wal.Log
}

// openDisk loads the stored keys into data, and makes data log its changes to the disk.
func openDisk(s settings, data *store.Store) (d disk, err error) {
	d.device, err = (nvme.Config{Dial: libos.DialContext}).Open(s.disk)
	if err != nil {
		return d, err
	}
	d.volume, err = ext4.Config{CacheBytes: cacheBytes, Volatile: true}.Open(d.device) // the store syncs all that it writes
	if err != nil {
		return d, errors.Join(err, d.device.Close())
	}
	d.log, err = openLog(d.volume, logConfig(s.sync == "always"), data, s.evictAtStart)
	if err != nil {
		return d, errors.Join(err, d.volume.Close(), d.device.Close())
	}
	return d, nil
}

func logConfig(always bool) wal.Config {
	return wal.Config{Always: always, Reserve: logReserve, Garbage: logGarbage, Retry: time.Second, Overdue: commitOverdue}
}

// openLog replays the log into data. If the data exceeds a lowered limit, it fails unless evict is set.
func openLog(volume *ext4.FS, config wal.Config, data *store.Store, evict bool) (*wal.Log, error) {
	if err := volume.MkdirAll(folderName, 0o700); err != nil {
		return nil, err
	}
	config.Approve = func(crashed bool) error {
		if !evict && data.ExceedsLoweredLimit(crashed) {
			return fmt.Errorf("the keys need %s, and --max-memory is %s; nothing was changed: raise --max-memory, or add --evict-at-start to delete keys for good until the rest fit",
				humanize.IBytes(uint64(data.Used())), humanize.IBytes(uint64(data.Limit())))
		}
		return nil
	}
	log, err := config.Open(folder{volume}, data)
	if errors.Is(err, wal.ErrDamaged) {
		return nil, fmt.Errorf("in /%s, %w; nothing was changed: restore that folder from a copy, or move it away to start empty", folderName, err)
	}
	if err != nil {
		return nil, fmt.Errorf("in /%s, %w", folderName, err)
	}
	data.Attach(log)
	if evict {
		data.Shrink()
	}
	data.LogLimit() // after the evictions, or a crash between the two would make the lower limit look accepted
	return log, nil
}

func (d disk) close() error { return errors.Join(d.log.Close(), d.volume.Close(), d.device.Close()) }

// A folder is the log's folder on a volume.
type folder struct{ volume *ext4.FS }

func (f folder) Open(name string, flag int) (wal.File, error) {
	file, err := f.volume.OpenFile(path.Join(folderName, name), os.O_RDWR|flag, 0o600)
	if err != nil {
		return nil, err
	}
	return dataFile{file}, nil
}

func (f folder) List() ([]fs.DirEntry, error) { return f.volume.ReadDir(folderName) }
func (f folder) Remove(name string) error     { return f.volume.Remove(path.Join(folderName, name)) }
func (f folder) Free() int64                  { return f.volume.Usage().FreeBytes }
func (f folder) Sync() error                  { return f.volume.Sync() }

func (f folder) Rename(from, to string) error {
	return f.volume.Rename(path.Join(folderName, from), path.Join(folderName, to))
}

// A dataFile syncs its data but not its timestamps, so overwriting it needs no commit of ext4's journal.
type dataFile struct{ *ext4.File }

func (f dataFile) Sync() error { return f.SyncData() }
