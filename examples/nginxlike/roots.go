package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"sync"

	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/static"
	"github.com/duet/duet/ext4"
	"github.com/duet/duet/libos"
	"github.com/duet/duet/nvme"
)

// roots opens what virtual hosts serve. A disk stays open across reloads, because
// most kinds allow only one user at a time. An image file that has changed is opened again.
type roots struct {
	mu      sync.Mutex
	volumes map[string]*volume // by URL
}

// A volume is an open file system. Its sites and open files refer to it, so that
// one that has been replaced is closed by the garbage collector after the last download.
type volume struct {
	*ext4.FS
	image fs.FileInfo // as it was before it was opened; nil if the disk is no image file
	close func() error
}

// A volumeFile keeps its volume open.
type volumeFile struct {
	*ext4.File
	volume *volume
}

func openVolume(url string) (*volume, error) {
	image := statImage(url)
	device, err := nvme.Config{Dial: libos.DialContext, ReadOnly: true}.Open(url)
	if err != nil {
		return nil, err
	}
	fsys, err := ext4.Config{ReadOnly: true}.Open(device)
	if err != nil {
		_ = device.Close()
		return nil, fmt.Errorf("%s: %w", url, err)
	}
	v := &volume{FS: fsys, image: image, close: sync.OnceValue(func() error { return errors.Join(fsys.Close(), device.Close()) })}
	runtime.AddCleanup(v, func(closeVolume func() error) { _ = closeVolume() }, v.close)
	return v, nil
}

func (v *volume) Open(name string) (fs.File, error) {
	file, err := v.OpenFile(name, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	return &volumeFile{file, v}, nil
}

// statImage describes the regular file that a URL names, or returns nil.
func statImage(url string) fs.FileInfo {
	if options := strings.LastIndexByte(url, '?'); options >= 0 {
		url = url[:options]
	}
	if path, isFile := config.ImageOf(url); isFile {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return info
		}
	}
	return nil
}

// isCurrent reports whether the URL still names what was opened.
func (v *volume) isCurrent(url string) bool {
	now := statImage(url)
	return v.image == nil || now != nil && static.IsUnchanged(v.image, now)
}

func (r *roots) open(host config.VirtualHost) (fs.FS, error) {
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

func (r *roots) volume(url string) (*volume, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v := r.volumes[url]; v != nil && v.isCurrent(url) {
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
