package treecopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/ext4"
)

// workers is how many directories are copied at once, which hides the time that a drive takes to answer.
const workers = 8

// ownerMay is the mode of a new directory until all that is in it has been copied.
const ownerMay = 0o700

// A refusal is a reason to leave one name out and go on.
type refusal string

func (r refusal) Error() string { return string(r) }

const (
	errBadName  = refusal("this cannot be the name of a file; check the volume with e2fsck -f")
	errLoop     = refusal("the directory has another name too")
	errSpecial  = refusal("pipes, sockets and devices are not copied")
	errInTheWay = refusal("only one of the source and the destination is a directory; remove the destination first")
	errImage    = refusal("the copy would replace the disk itself; choose another destination")
)

// A Copier copies from one tree to another. Its functions are called concurrently, and none may be nil.
type Copier struct {
	From, To Tree
	// PartialName is what a file is called until it is complete, if it replaces another.
	PartialName string
	// Image, if it is not nil, is the file that holds From. It is never replaced.
	Image fs.FileInfo
	// Ignore chooses the files that are not meant to be copied.
	Ignore func(name string, info fs.FileInfo) bool
	// Progress is told of the bytes as they are copied.
	Progress func(bytes int)
	// Failed is told of each name that cannot be copied, if that is no reason to stop.
	Failed func(name string, err error)

	group *errgroup.Group

	mu sync.Mutex
	// directories are in the order in which they were made, so each comes after its parent.
	directories []source
	seen        map[inodeID]bool
	failures    int

	// linking is held while a file with several names is copied, and guards the name of its first copy.
	linking    sync.Mutex
	firstNames map[inodeID]string
}

// A source is a file or directory that is to be copied.
type source struct {
	name string
	info fs.FileInfo
	inode
}

func (c *Copier) describe(name string, info fs.FileInfo) source {
	return source{name, info, c.From.inodeOf(info)}
}

// CopyFile copies the regular file that info describes.
func (c *Copier) CopyFile(ctx context.Context, from string, info fs.FileInfo, to string) error {
	return c.pair(c.From, c.To).copy(ctx, c.describe(from, info), to)
}

// CopyTree copies everything in From to To. It keeps what To has under other
// names. If top is not nil, To itself gets its owner, mode and times.
func (c *Copier) CopyTree(ctx context.Context, top fs.FileInfo) error {
	c.seen, c.firstNames = map[inodeID]bool{}, map[inodeID]string{}
	if top != nil {
		// Its mode may be all that keeps others from the files in it.
		if err := c.judge(".", c.To.Chmod(".", ownerMay)); err != nil {
			return err
		}
		c.directories = append(c.directories, c.describe(".", top))
	}
	c.group, ctx = errgroup.WithContext(ctx)
	c.group.SetLimit(workers)
	c.group.Go(func() error { return c.copyDirectory(ctx, ".") })
	if err := c.group.Wait(); err != nil {
		return err
	}
	// Directories come last, because new names change their times, and their modes may forbid new names.
	for _, dir := range slices.Backward(c.directories) {
		if err := c.judge(dir.name, setAttributes(c.To, dir.name, dir)); err != nil {
			return err
		}
	}
	if c.failures > 0 {
		return fmt.Errorf("%s could not be copied, but all others were", english.Plural(c.failures, "name", ""))
	}
	return nil
}

// judge returns an error that ends the copy, and reports any other.
func (c *Copier) judge(name string, err error) error {
	if err == nil {
		return nil
	}
	_, refused := errors.AsType[refusal](err)
	ofThisName := refused || errors.Is(err, ext4.ErrDamaged) || errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist)
	if !ofThisName || errors.Is(err, syscall.EROFS) {
		return &fs.PathError{Op: "copy", Path: name, Err: err}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failures++
	c.Failed(name, err)
	return nil
}

func (c *Copier) copyDirectory(ctx context.Context, dir string) error {
	subdirectories, err := c.copyEntries(ctx, dir)
	if err != nil {
		return err
	}
	for _, name := range subdirectories {
		if c.group.TryGo(func() error { return c.copyDirectory(ctx, name) }) {
			continue
		}
		if err := c.copyDirectory(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// copyEntries copies what a directory holds, but leaves its subdirectories empty, and returns those.
func (c *Copier) copyEntries(ctx context.Context, dir string) (subdirectories []string, err error) {
	from, err := c.From.sub(dir)
	if err != nil {
		return nil, c.judge(dir, err)
	}
	defer from.Close()
	to, err := c.To.sub(dir)
	if err != nil {
		return nil, c.judge(dir, err)
	}
	defer to.Close()
	entries, err := list(from)
	if err := c.judge(dir, err); err != nil {
		return nil, err
	}
	here := c.pair(from, to)
	for slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == here.partialName }) {
		here.partialName += "~"
	}
	for _, entry := range entries {
		name := strings.TrimPrefix(dir+"/"+entry.Name(), "./")
		isDir, err := c.copyEntry(ctx, here, name, entry)
		if err := cmp.Or(context.Cause(ctx), c.judge(name, err)); err != nil {
			return nil, err
		}
		if isDir && err == nil {
			subdirectories = append(subdirectories, name)
		}
	}
	return subdirectories, nil
}

// list returns what it could read even after an error.
func list(dir Tree) ([]fs.DirEntry, error) {
	f, err := dir.open(".", os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	entries, err := f.ReadDir(-1)
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

// copyEntry copies the entry of a directory whose full name is name.
func (c *Copier) copyEntry(ctx context.Context, here directoryPair, name string, entry fs.DirEntry) (isDir bool, err error) {
	base := entry.Name()
	if base == "" || base == "." || base == ".." || strings.ContainsAny(base, "/\x00") {
		return false, errBadName
	}
	info, err := entry.Info()
	if err != nil || c.Ignore(name, info) {
		return false, err
	}
	switch s := c.describe(base, info); {
	case info.IsDir():
		return true, c.makeDirectory(here.to, s, name)
	case s.links > 1:
		return false, c.copyOrLink(ctx, here, s, name)
	default:
		return false, here.copy(ctx, s, base)
	}
}

func (c *Copier) makeDirectory(parent Tree, s source, name string) error {
	err := parent.Mkdir(s.name, ownerMay)
	if errors.Is(err, fs.ErrExist) {
		var old fs.FileInfo
		switch old, err = parent.Lstat(s.name); {
		case err != nil:
		case !old.IsDir(): // a symbolic link is not, whatever it leads to
			err = errInTheWay
		case old.Mode()&ownerMay != ownerMay:
			err = parent.Chmod(s.name, old.Mode()|ownerMay)
		}
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen[s.id] {
		return errLoop
	}
	c.seen[s.id], s.name = true, name
	c.directories = append(c.directories, s)
	return nil
}

// copyOrLink copies a file that has several names, or links to its first copy.
func (c *Copier) copyOrLink(ctx context.Context, here directoryPair, s source, name string) error {
	c.linking.Lock()
	defer c.linking.Unlock()
	first, copied := c.firstNames[s.id]
	if copied {
		return here.replace(s.name, func(base string) error { return c.To.Link(first, path.Join(path.Dir(name), base)) })
	}
	err := here.copy(ctx, s, s.name)
	if err == nil {
		c.firstNames[s.id] = name
	}
	return err
}

func (c *Copier) pair(from, to Tree) directoryPair {
	return directoryPair{from: from, to: to, partialName: c.PartialName, image: c.Image, progress: c.Progress}
}
