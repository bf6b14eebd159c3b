package volume

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/e2fs"
)

// A state is what a volume should hold after some calls of a workload.
type state struct {
	names map[string]Node
	files map[Node]fileState
	// durable is the earliest state whose names a crash may leave.
	durable int
}

type fileState struct {
	data []byte
	// durable is the earliest state whose data a crash may leave, and named the
	// last in which the file gained a name.
	durable, named int
}

// A workload makes seeded random calls, and keeps every state.
type workload struct {
	fixture
	random  *rand.Rand
	history []state
	state
	dirs []string
	held []Node
	// small keeps writes short, as data journaling needs them.
	small bool
}

func newWorkload(f fixture, seed uint64) *workload {
	w := &workload{fixture: f, random: rand.New(rand.NewPCG(seed, 1)), dirs: []string{"/"}}
	w.state = state{names: map[string]Node{}, files: map[Node]fileState{}}
	w.history = []state{w.state}
	return w
}

func (w *workload) dirOf(name string) Node {
	if dir := path.Dir(name); dir != "/" {
		return w.names[dir]
	}
	return w.Root()
}

func (w *workload) newName() string {
	// Long names fill directory blocks fast.
	return path.Join(w.dirs[w.random.IntN(len(w.dirs))], fmt.Sprint(len(w.history), strings.Repeat("é", w.random.IntN(100))))
}

func (w *workload) length() int {
	if w.small {
		return 1 + w.random.IntN(5000)
	}
	return 1 + w.random.IntN([]int{100, 100, 3000, 3000, 3000, 20 * kib, 20 * kib, 160 * kib}[w.random.IntN(8)])
}

// ok reports false for a full disk, and ends the test on any other error.
func (w *workload) ok(err error) bool {
	if err != nil && !errors.Is(err, syscall.ENOSPC) {
		require.NoError(w.t, err, "call %d", len(w.history))
	}
	return err == nil
}

func (w *workload) call() {
	w.names, w.files = maps.Clone(w.names), maps.Clone(w.files)
	names := slices.Sorted(maps.Keys(w.names))
	if len(names) == 0 || w.random.IntN(len(names)+10) < 8 {
		w.add()
	} else if name := names[w.random.IntN(len(names))]; slices.Contains(w.dirs, name) {
		w.onDirectory(name, names)
	} else if _, isFile := w.files[w.names[name]]; isFile && w.random.IntN(5) > 0 {
		w.onContents(w.names[name])
	} else {
		w.onName(name, names[w.random.IntN(len(names))])
	}
	w.history = append(w.history, w.state)
}

func (w *workload) add() {
	name, t := w.newName(), Template{Mode: 0o644}
	switch w.random.IntN(10) {
	case 0:
		t.Mode = fs.ModeDir | 0o755
	case 1:
		t = Template{Mode: fs.ModeSymlink, Target: strings.Repeat("x", 1+w.random.IntN(120))}
	}
	a, err := w.Make(w.dirOf(name), path.Base(name), t)
	if !w.ok(err) {
		return
	}
	w.names[name] = a.Node
	if a.Mode.IsDir() {
		w.dirs = append(w.dirs, name)
	} else if a.Mode.IsRegular() {
		w.files[a.Node] = fileState{durable: len(w.history), named: len(w.history)}
	}
}

func (w *workload) onDirectory(name string, names []string) {
	inside := func(other string) bool { return strings.HasPrefix(other, name+"/") }
	if !slices.ContainsFunc(names, inside) {
		require.NoError(w.t, w.Rmdir(w.dirOf(name), path.Base(name)))
		delete(w.names, name)
		w.dirs = slices.DeleteFunc(w.dirs, func(dir string) bool { return dir == name })
		return
	}
	require.Equal(w.t, syscall.ENOTEMPTY, w.Rmdir(w.dirOf(name), path.Base(name)))
	to := w.newName()
	err := w.Rename(w.dirOf(name), path.Base(name), w.dirOf(to), path.Base(to))
	if inside(to) {
		require.Equal(w.t, syscall.EINVAL, err)
		return
	}
	if !w.ok(err) {
		return
	}
	for _, old := range names {
		if old == name || inside(old) {
			w.names[to+old[len(name):]] = w.names[old]
			delete(w.names, old)
			if i := slices.Index(w.dirs, old); i >= 0 {
				w.dirs[i] = to + old[len(name):]
			}
		}
	}
}

func (w *workload) onName(name, other string) {
	n, to := w.names[name], w.newName()
	switch w.random.IntN(8) {
	case 7:
		if m := w.names[other]; !slices.Contains(w.dirs, other) && m != n {
			require.NoError(w.t, w.RenameAs(w.dirOf(name), path.Base(name), w.dirOf(other), path.Base(other), RenameExchange))
			w.gainName(name, m)
			w.gainName(other, n)
		}
	case 0:
		if w.ok(w.Link(n, w.dirOf(to), path.Base(to))) {
			w.gainName(to, n)
		}
	case 1:
		if !slices.Contains(w.dirs, other) && w.names[other] != n {
			to = other
		}
		if w.ok(w.Rename(w.dirOf(name), path.Base(name), w.dirOf(to), path.Base(to))) {
			delete(w.names, name)
			w.gainName(to, n)
		}
	case 2:
		require.NoError(w.t, w.Hold(n))
		w.held = append(w.held, n)
		if len(w.held) > 3 {
			i := w.random.IntN(len(w.held))
			require.NoError(w.t, w.Release(w.held[i]))
			w.held = slices.Delete(w.held, i, i+1)
		}
		fallthrough
	default:
		require.NoError(w.t, w.Unlink(w.dirOf(name), path.Base(name)))
		delete(w.names, name)
	}
	named := slices.Collect(maps.Values(w.names))
	maps.DeleteFunc(w.files, func(n Node, _ fileState) bool { return !slices.Contains(named, n) })
}

func (w *workload) gainName(name string, n Node) {
	w.names[name] = n
	if file, isFile := w.files[n]; isFile {
		file.named = len(w.history)
		w.files[n] = file
	}
}

func resized(data []byte, size int) []byte {
	out := make([]byte, size)
	copy(out, data)
	return out
}

func (w *workload) onContents(n Node) {
	file, now := w.files[n], len(w.history)
	write := func(off int, p []byte, written int, err error) {
		w.ok(err)
		if written > 0 {
			file.data = resized(file.data, max(len(file.data), off+written))
			copy(file.data[off:], p[:written])
		}
	}
	switch choice := w.random.IntN(24); {
	case choice == 23:
		w.ok(w.SetXattr(n, fmt.Sprint("user.", w.random.IntN(3)), noise(w.random.Uint64(), w.random.IntN(300)), 0))
		if err := w.RemoveXattr(n, fmt.Sprint("user.", w.random.IntN(6))); !errors.Is(err, syscall.ENODATA) {
			require.NoError(w.t, err)
		}
	case choice >= 20:
		file.data = w.allocate(n, file.data)
	case choice < 4:
		p := noise(w.random.Uint64(), w.length())
		written, _, err := w.Append(n, p)
		write(len(file.data), p, written, err)
	case choice < 10:
		p, off := noise(w.random.Uint64(), w.length()), w.random.IntN(len(file.data)+w.length())
		written, err := w.WriteAt(n, p, int64(off))
		write(off, p, written, err)
	case choice < 12:
		file.data = resized(file.data, w.random.IntN(len(file.data)+w.length()))
		w.setSize(n, int64(len(file.data)))
	case choice < 14:
		p, off := make([]byte, w.length()), w.random.IntN(len(file.data)+1)
		count, err := w.ReadAt(n, p, int64(off))
		require.Equal(w.t, count < len(p), errors.Is(err, io.EOF), err)
		require.True(w.t, bytes.Equal(file.data[off:min(len(file.data), off+len(p))], p[:count]), "call %d", now)
	case choice < 19:
		require.NoError(w.t, []func(Node) error{w.SyncNode, w.SyncData}[choice%2](n))
		file.durable, w.durable = now, max(w.durable, file.named)
	default:
		require.NoError(w.t, w.Sync())
		file.durable, w.durable = now, now
		for other, file := range w.files {
			file.durable = now
			w.files[other] = file
		}
	}
	w.files[n] = file
}

// allocate makes a random call of Allocate on a file that holds data, and returns what the file holds afterwards.
func (w *workload) allocate(n Node, data []byte) []byte {
	mode := []AllocateMode{0, KeepSize, PunchHole | KeepSize, PunchHole | KeepSize, ZeroRange, ZeroRange | KeepSize}[w.random.IntN(6)]
	off, length := w.random.IntN(len(data)+w.length()), w.length()
	size := len(data)
	if !w.ok(w.Allocate(n, mode, int64(off), int64(length))) {
		return w.contents(n) // a full disk has stopped it part of the way
	}
	if mode&KeepSize == 0 {
		size = max(size, off+length)
	}
	data = resized(data, size)
	if mode&^KeepSize != 0 {
		clear(data[min(off, size):min(off+length, size)])
	}
	return data
}

func (w *workload) matches(f fixture) {
	require.Equal(w.t, w.names, f.tree())
	for n, file := range w.files {
		f.holds(n, file.data)
	}
}

func TestWorkloadsLeaveWhatE2fsprogsRead(t *testing.T) {
	for seed, r := range []recipe{
		small1K, small4K,
		{8 * mib, "-b 2048 -g 1024"},
		{4 * mib, "-b 1024 -g 512 -O ^metadata_csum,uninit_bg"},
		{4 * mib, "-b 1024 -g 512 -O ^metadata_csum,uninit_bg,^64bit,^flex_bg"},
		{4 * mib, "-b 1024 -I 128 -O ^metadata_csum,^64bit,^huge_file,^dir_index,^extra_isize"},
		{4 * mib, "-b 1024 -g 512 -I 128 -O ^64bit,sparse_super2"},
		{8 * mib, "-b 1024 -g 256 -I 512 -O meta_bg,^resize_inode,large_dir"},
		{12 * mib, "-b 4096 -O metadata_csum_seed,orphan_file,fast_commit"},
	} {
		t.Run(r.args, func(t *testing.T) {
			w := newWorkload(mount(t, r.disk(t), Options{CacheBytes: 1}), uint64(seed))
			require.NoError(t, w.ReadOnlyReason())
			for range 1200 {
				w.call()
				w.history[len(w.history)-1] = state{}
			}
			w.matches(w.fixture)
			w.finish()
			w.matches(mount(t, w.dev, Options{ReadOnly: true}))

			image, asked := e2fs.Save(t, w.dev), 0
			for name, n := range w.names {
				if data := w.files[n].data; len(data) > 0 && len(name) < 900 && asked < 5 {
					require.True(t, bytes.Equal(data, image.Ask("cat "+name)), name)
					asked++
				}
			}
			require.Positive(t, asked)
		})
	}
}
