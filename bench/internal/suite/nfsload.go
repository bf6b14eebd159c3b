//go:build linux

package suite

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"time"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/nfs"
	"github.com/duet/duet/bench/internal/process"
)

const (
	nfsPort   = 2049
	mountPort = 20048

	nfsSource, nfsFile = "source.bin", "large.bin"
)

// An nfsLoad copies a large file to an export or from it, with libnfs's tools.
type nfsLoad struct {
	disk      disk
	size      int64
	write     bool
	export    string
	mountPort uint16
	// cold says that the export is a local folder, whose file is to leave the page cache before each turn.
	cold bool
}

func (nfsLoad) programs() []string { return []string{"nfs-cp", "nfs-cat"} }

func (l nfsLoad) open(r *rig) (driver, error) {
	url := fmt.Sprintf("nfs://%s%s/%s?nfsport=%d&mountport=%d", r.addr, l.export, nfsFile, nfsPort, l.mountPort)
	return &nfsDriver{nfsLoad: l, rig: r, url: url}, l.disk.makeImage(nfsSource, l.size)
}

type nfsDriver struct {
	nfsLoad
	rig *rig
	url string
	// stored says that the export has the file.
	stored bool
}

func (*nfsDriver) close() {}

// check compares every byte of the file, and leaves the export ready for a turn.
func (n *nfsDriver) check(ctx context.Context) error {
	if !n.stored {
		if err := converse(ctx, n.rig, nfsPort, func(net.Conn) error { return n.copyIn(ctx) }); err != nil {
			return err
		}
	}
	switch err := n.compare(ctx); {
	case err != nil:
		return err
	case n.write:
		return n.remove(ctx)
	case n.cold:
		return evict(path.Join(n.export, nfsFile))
	}
	return nil
}

func (n *nfsDriver) drive(ctx context.Context, _ time.Duration) (measure.Sample, error) {
	copyFile := n.copyOut
	if n.write {
		copyFile = n.copyIn
	}
	start := time.Now()
	err := copyFile(ctx)
	return measure.Sample{Traffic: measure.Traffic{Requests: n.size / image.Chunk, Bytes: n.size, Elapsed: time.Since(start)}}, err
}

func (n *nfsDriver) copyIn(ctx context.Context) error {
	_, err := generate(ctx, n.rig, []string{"nfs-cp", n.disk.path(nfsSource), n.url})
	n.stored = err == nil
	return err
}

func (n *nfsDriver) copyOut(ctx context.Context) error {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	return n.cat(ctx, null)
}

func (n *nfsDriver) cat(ctx context.Context, to *os.File) error {
	_, err := process.Command{Args: []string{"nfs-cat", n.url}, Stdout: to}.Run(ctx, n.rig.client, loadCore)
	return err
}

func (n *nfsDriver) compare(ctx context.Context) error {
	from, to, err := os.Pipe()
	if err != nil {
		return err
	}
	compared := make(chan error, 1)
	go func() {
		defer from.Close()
		compared <- image.Compare(from, n.size)
	}()
	err = n.cat(ctx, to)
	_ = to.Close()
	return errors.Join(<-compared, err) // either may have caused the other
}

func (n *nfsDriver) remove(ctx context.Context) error {
	n.stored = false
	return converse(ctx, n.rig, n.mountPort, func(mountd net.Conn) error {
		return converse(ctx, n.rig, nfsPort, func(nfsd net.Conn) error { return nfs.Remove(mountd, nfsd, n.export, nfsFile) })
	})
}
