package main

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/static"
	"github.com/duet/duet/ext4"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/nvme"
)

// roots opens what hosts serve. A disk is opened once, and stays open across
// reloads: most kinds take one user at a time, and downloads may still be reading.
type roots struct {
	mu    sync.Mutex
	disks map[string]disk // by URL
}

type disk struct {
	device *nvme.Device
	volume *ext4.FS
}

func (r *roots) open(host config.Host) (fs.FS, error) {
	if host.Disk == "" {
		return openDirectory(host)
	}
	volume, err := r.volume(host.Disk)
	if err != nil {
		return nil, err
	}
	root, err := static.Confine(volume, host.Root)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; give %s a directory on the volume, as duet disk ls shows them", host.Disk, err, rootSetting(host))
	}
	return root, nil
}

func (r *roots) volume(url string) (*ext4.FS, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if d, open := r.disks[url]; open {
		return d.volume, nil
	}
	device, err := nvme.Config{Dial: libos.DialContext, ReadOnly: true}.Open(url)
	if err != nil {
		return nil, err
	}
	volume, err := ext4.Config{ReadOnly: true}.Open(device)
	if err != nil {
		_ = device.Close()
		return nil, fmt.Errorf("%s: %w", url, err)
	}
	if r.disks == nil {
		r.disks = map[string]disk{}
	}
	r.disks[url] = disk{device, volume}
	return volume, nil
}

func (r *roots) close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range r.disks {
		err = errors.Join(err, d.volume.Close(), d.device.Close())
	}
	clear(r.disks)
	return err
}

func openDirectory(host config.Host) (fs.FS, error) {
	root, err := static.OpenRoot(host.Root)
	if err != nil {
		return nil, fmt.Errorf("%w; give %s a directory that this user can read", err, rootSetting(host))
	}
	return root, nil
}

func rootSetting(host config.Host) string {
	if host.Place == "" {
		return "--root"
	}
	return "root"
}
