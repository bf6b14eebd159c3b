package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/duet/duet/cmd/duet/internal/treecopy"
	"github.com/duet/duet/ext4"
	"github.com/duet/duet/nvme"
)

// A transfer is a put or a get that keeps the attributes of what it copies.
type transfer struct {
	fsys *ext4.FS
	// inside is a path in the volume, and outside one on this machine. Both are as the user typed them.
	inside, outside string
	// info describes the source.
	info     fs.FileInfo
	messages io.Writer
}

// put copies a file or a tree into the volume at url.
func (t transfer) put(ctx context.Context, url string) error {
	source, err := filepath.EvalSymlinks(t.outside)
	if err != nil {
		return err
	}
	name := volumeName(t.inside)
	old, _ := t.fsys.Stat(name)
	fromDir, toDir := source, name
	if !t.info.IsDir() {
		if old != nil && old.IsDir() || strings.HasSuffix(t.inside, "/") {
			name = path.Join(name, filepath.Base(t.outside))
		}
		fromDir, toDir = filepath.Dir(source), path.Dir(name)
	}
	from, err := treecopy.OpenHost(fromDir)
	if err != nil {
		return err
	}
	defer from.Close()
	if err := t.fsys.MkdirAll(toDir, 0o777); err != nil {
		return err
	}
	c := &treecopy.Copier{From: from, To: treecopy.InVolume(t.fsys, toDir), PartialName: partialName}
	image := imageOf(url)
	c.Ignore = func(_ string, info fs.FileInfo) bool { return os.SameFile(info, image) }
	return t.run(ctx, c, filepath.Base(source), path.Base(name), old == nil)
}

// get copies a file or a tree out of the volume at url.
func (t transfer) get(ctx context.Context, url string) error {
	name, destination := volumeName(t.inside), t.outside
	old, _ := os.Stat(destination)
	fromDir, toDir := name, destination
	if !t.info.IsDir() {
		if old != nil && old.IsDir() || strings.HasSuffix(destination, "/") {
			destination = filepath.Join(destination, path.Base(name))
		}
		fromDir, toDir = path.Dir(name), filepath.Dir(destination)
	}
	if err := os.MkdirAll(toDir, 0o777); err != nil {
		return err
	}
	to, err := treecopy.OpenHost(toDir)
	if err != nil {
		return err
	}
	defer to.Close()
	c := &treecopy.Copier{From: treecopy.InVolume(t.fsys, fromDir), To: to, PartialName: ".duet-get.partial", Image: imageOf(url)}
	c.Ignore = func(name string, _ fs.FileInfo) bool { return fromDir == "." && t.isEmptyLostAndFound(name) }
	return t.run(ctx, c, path.Base(name), filepath.Base(destination), old == nil)
}

// isEmptyLostAndFound finds the directory that mke2fs makes, which is no part of what was put on a volume.
func (t transfer) isEmptyLostAndFound(name string) bool {
	if name != "lost+found" {
		return false
	}
	entries, err := t.fsys.ReadDir(name)
	return err == nil && len(entries) == 0
}

// run copies the whole tree, or else the one file. The top of a tree gets its source's attributes only if it is new.
func (t transfer) run(ctx context.Context, c *treecopy.Copier, fromName, toName string, isNew bool) error {
	bar := newBar(t.messages, regularSize(t.info), true)
	defer func() { _ = bar.Finish() }()
	c.Progress = func(bytes int) { _ = bar.Add(bytes) }
	c.Failed = func(name string, err error) {
		if failed, ok := errors.AsType[*fs.PathError](err); ok {
			err = failed.Err
		}
		_ = bar.Clear()
		fmt.Fprintf(t.messages, "duet: %s: %s\n", printable(name), printable(err.Error()))
	}
	switch {
	case !t.info.IsDir():
		return c.CopyFile(ctx, fromName, t.info, toName)
	case isNew:
		return c.CopyTree(ctx, t.info)
	}
	return c.CopyTree(ctx, nil)
}

// imageOf describes the file behind a URL. It returns nil if there is none.
func imageOf(url string) fs.FileInfo {
	id, _ := nvme.Identify(url)
	info, _ := os.Stat(id.Path)
	return info
}

// refuseImage keeps a command from copying a device's own file into the device, or from replacing that file.
func refuseImage(url, name string) error {
	if info, err := os.Stat(name); err == nil && os.SameFile(info, imageOf(url)) {
		return fmt.Errorf("%s is the disk itself; name another file", name)
	}
	return nil
}
