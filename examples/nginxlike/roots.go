package main

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/static"
)

// roots opens what virtual hosts serve. A disk stays open across reloads, because
// most kinds allow only one user at a time. An image file that has changed is opened again.
type roots struct {
	mu      sync.Mutex
	volumes map[string]*volume // by URL
}

func (r *roots) open(host config.VirtualHost) (fs.FS, error) {
	if host.Disk == "" {
		return openDirectory(host)
	}
	root := &volumeRoot{roots: r, host: host}
	if _, err := root.reopen(); err != nil {
		return nil, err
	}
	return root, nil
}

// A volumeRoot is a virtual host's directory on a volume. It opens the volume
// again when the image file has been written to, since all that was cached of it may be wrong.
type volumeRoot struct {
	roots   *roots
	host    config.VirtualHost
	current atomic.Pointer[volumeDirectory]
}

type volumeDirectory struct {
	fs.FS
	volume *volume
}

func (r *volumeRoot) reopen() (fs.FS, error) {
	volume, err := r.roots.volume(r.host.Disk)
	if err != nil {
		return nil, err
	}
	dir, err := static.Confine(volume, r.host.Root)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; give %s a directory on the volume, as duet disk ls shows them", r.host.Disk, err, rootSetting(r.host))
	}
	r.current.Store(&volumeDirectory{dir, volume})
	return dir, nil
}

func (r *volumeRoot) directory() (fs.FS, error) {
	dir := r.current.Load()
	if now := dir.volume.image.statIfSameFile(); now != nil && !static.IsUnchanged(dir.volume.image.opened, now) {
		return r.reopen()
	}
	return dir.FS, nil
}

func (r *volumeRoot) Open(name string) (fs.File, error) {
	dir, err := r.directory()
	if err != nil {
		return nil, err
	}
	return dir.Open(name)
}

func (r *volumeRoot) Stat(name string) (fs.FileInfo, error) {
	dir, err := r.directory()
	if err != nil {
		return nil, err
	}
	return fs.Stat(dir, name)
}

func (r *roots) volume(url string) (*volume, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v := r.volumes[url]; v != nil && v.image.isCurrent() {
		return v, nil
	}
	v, err := openVolume(url)
	if err != nil {
		return nil, err
	}
	if r.volumes == nil {
		r.volumes = map[string]*volume{}
	}
	r.volumes[url] = v
	return v, nil
}

func (r *roots) close() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range r.volumes {
		err = errors.Join(err, v.close())
	}
	clear(r.volumes)
	return err
}

func openDirectory(host config.VirtualHost) (fs.FS, error) {
	root, err := static.OpenRoot(host.Root)
	if err != nil {
		return nil, fmt.Errorf("%w; give %s a directory that this user can read", err, rootSetting(host))
	}
	return root, nil
}

func rootSetting(host config.VirtualHost) string {
	if host.Place == "" {
		return "--root"
	}
	return "root"
}
