package volume

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/commit"
	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

var (
	formattedMu sync.Mutex
	formatted   = map[recipe]*faultdisk.Disk{}
)

// A recipe is a size and the arguments of mke2fs.
type recipe struct {
	size int64
	args string
}

var (
	small1K = recipe{4 * mib, "-b 1024 -g 1024"}
	small4K = recipe{12 * mib, "-b 4096"}
	large1K = recipe{48 * mib, "-b 1024 -J size=1"}
)

// disk formats a disk that was full of junk, so that whatever is read unwritten shows.
func (r recipe) disk(t testing.TB) *faultdisk.Disk {
	t.Helper()
	formattedMu.Lock()
	defer formattedMu.Unlock()
	if formatted[r] == nil {
		junk := faultdisk.FromImage(bytes.Repeat([]byte{0xA5}, int(min(r.size, 16*mib))))
		image := e2fs.Save(t, junk)
		require.NoError(t, os.Truncate(image.Path, r.size))
		formatted[r] = image.Format(strings.Fields(r.args)...).Load()
		image.Remove()
	}
	return formatted[r].Clone()
}

// A fixture is a volume whose methods end the test on an error.
type fixture struct {
	*Volume
	t   testing.TB
	dev *faultdisk.Disk
}

func mountWithTimer(t testing.TB, d *faultdisk.Disk, options Options) fixture {
	t.Helper()
	v, err := Open(d, options)
	require.NoError(t, err)
	return fixture{v, t, d}
}

// openWithoutTimer leaves out the periodic commit, so that a test goes the same way however slow the machine.
func openWithoutTimer(d Device, options Options) (*Volume, error) {
	v, err := Open(d, options)
	if err != nil {
		return nil, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.startTimer()
	v.stopTimer()
	return v, nil
}

func mount(t testing.TB, d *faultdisk.Disk, options Options) fixture {
	t.Helper()
	v, err := openWithoutTimer(d, options)
	require.NoError(t, err)
	return fixture{v, t, d}
}

func fresh(t testing.TB, r recipe) fixture {
	t.Helper()
	return mount(t, r.disk(t), Options{})
}

// finish closes the volume, and has e2fsck judge it.
func (f fixture) finish() {
	f.t.Helper()
	require.NoError(f.t, f.Close())
	require.Zero(f.t, f.alloc.Busy())
	require.Zero(f.t, f.orphans.First())
	e2fs.Check(f.t, f.dev)
}

// startDataJournal makes so many small commits that the next one turns data journaling on.
func (f fixture) startDataJournal() {
	f.t.Helper()
	require.NoError(f.t, f.Sync())
	for range commit.SmallCommitsForDataJournal {
		_, err := f.Change(f.Root(), Change{})
		require.NoError(f.t, errors.Join(err, f.Sync()))
	}
}

func (f fixture) make(dir Node, name string, mode fs.FileMode) Node {
	f.t.Helper()
	a, err := f.Make(dir, name, Template{Mode: mode})
	require.NoError(f.t, err)
	return a.Node
}

func (f fixture) create(name string, data []byte) Node {
	f.t.Helper()
	n := f.make(f.Root(), name, 0o644)
	f.put(n, data, 0)
	return n
}

func (f fixture) put(n Node, data []byte, off int64) {
	f.t.Helper()
	written, err := f.WriteAt(n, data, off)
	require.NoError(f.t, err)
	require.Equal(f.t, len(data), written)
}

func (f fixture) setSize(n Node, size int64) {
	f.t.Helper()
	_, err := f.Change(n, Change{Size: &size})
	require.NoError(f.t, err)
}

func (f fixture) attrOf(n Node) Attr {
	f.t.Helper()
	a, err := f.Stat(n)
	require.NoError(f.t, err)
	return a
}

func (f fixture) at(name string) Attr {
	f.t.Helper()
	a := f.attrOf(f.Root())
	for part := range strings.SplitSeq(strings.Trim(name, "/"), "/") {
		var err error
		a, err = f.Lookup(a.Node, part)
		require.NoError(f.t, err, name)
	}
	return a
}

func (f fixture) contents(n Node) []byte {
	f.t.Helper()
	data := bytes.Repeat([]byte{0xEE}, int(f.attrOf(n).Size))
	_, err := f.ReadAt(n, data, 0)
	require.NoError(f.t, err)
	return data
}

// holds is require.Equal without pages of output.
func (f fixture) holds(n Node, want []byte) {
	f.t.Helper()
	require.True(f.t, bytes.Equal(want, f.contents(n)), "contents of inode %d", n.Ino)
}

func (f fixture) entries(dir Node) (entries []Entry) {
	f.t.Helper()
	require.NoError(f.t, f.ReadDir(dir, 0, func(e Entry) bool {
		entries = append(entries, e)
		return true
	}))
	return entries
}

// tree maps every path to its node.
func (f fixture) tree() map[string]Node {
	f.t.Helper()
	found := map[string]Node{}
	var walk func(string, Node)
	walk = func(prefix string, dir Node) {
		for _, e := range f.entries(dir)[2:] {
			if e.Name == "lost+found" {
				continue
			}
			a, err := f.Lookup(dir, e.Name)
			if err != nil || a.Node.Ino != e.Ino || a.Mode.Type() != e.Type {
				require.Failf(f.t, "a listed name does not look up", "%v: %v, %v", e, a, err)
			}
			found[path.Join(prefix, e.Name)] = a.Node
			if a.Mode.IsDir() {
				walk(path.Join(prefix, e.Name), a.Node)
			}
		}
	}
	walk("/", f.Root())
	return found
}

// noise is synthetic data.
func noise(seed uint64, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16), byte(seed >> 24)}).Read(data)
	return data
}
