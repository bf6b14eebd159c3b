package ext4_test

import (
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
)

var (
	operations = flag.Int("operations", 5000, "how many random operations to compare with the host's, for each block size")
	seed       = flag.Uint64("seed", 1, "the seed of those operations")
)

// sessionLength is how many operations pass between reopening, checking and comparing the whole volume.
const sessionLength = 2000

// A file is an *os.File or an *ext4.File.
type file interface {
	fs.ReadDirFile
	io.WriteSeeker
	io.ReaderAt
	io.WriterAt
	Truncate(int64) error
	Chmod(fs.FileMode) error
	Chown(int, int) error
}

// A side is package os in a folder of the host, or a volume.
type side struct {
	prefix                 string
	open                   func(string, int, fs.FileMode) (file, error)
	mkdir, mkdirAll, chmod func(string, fs.FileMode) error
	remove, removeAll      func(string) error
	rename, link, symlink  func(string, string) error
	chown, lchown          func(string, int, int) error
	stat, lstat            func(string) (fs.FileInfo, error)
	chtimes                func(string, time.Time, time.Time) error
	truncate               func(string, int64) error
	readLink               func(string) (string, error)
	readFile               func(string) ([]byte, error)
	readDir                func(string) ([]fs.DirEntry, error)
	files                  [6]file
}

func hostSide(dir string) *side {
	return &side{
		prefix: dir + "/", open: func(name string, flag int, perm fs.FileMode) (file, error) { return os.OpenFile(name, flag, perm) },
		mkdir: os.Mkdir, mkdirAll: os.MkdirAll, chmod: os.Chmod, remove: os.Remove, removeAll: os.RemoveAll,
		rename: os.Rename, link: os.Link, symlink: os.Symlink, chown: os.Chown, lchown: os.Lchown, stat: os.Stat, lstat: os.Lstat,
		chtimes: os.Chtimes, truncate: os.Truncate, readLink: os.Readlink, readFile: os.ReadFile, readDir: os.ReadDir,
	}
}

func volumeSide(v *ext4.FS) *side {
	return &side{
		prefix: "top/", open: func(name string, flag int, perm fs.FileMode) (file, error) { return v.OpenFile(name, flag, perm) },
		mkdir: v.Mkdir, mkdirAll: v.MkdirAll, chmod: v.Chmod, remove: v.Remove, removeAll: v.RemoveAll,
		rename: v.Rename, link: v.Link, symlink: v.Symlink, chown: v.Chown, lchown: v.Lchown, stat: v.Stat, lstat: v.Lstat,
		chtimes: v.Chtimes, truncate: v.Truncate, readLink: v.ReadLink, readFile: v.ReadFile, readDir: v.ReadDir,
	}
}

func (s *side) close(slot int) (err error) {
	if s.files[slot] != nil {
		err = s.files[slot].Close()
	}
	s.files[slot] = nil
	return err
}

// The times that the test sets are before this, and the clock's are after.
var recent = time.Unix(1.5e9, 0)

// outcome is what the two sides must agree on about an error.
func outcome(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Sprintf("%T: %v", err, errno)
	}
	return fmt.Sprintf("%T", err)
}

func content(data []byte, err error) string {
	return fmt.Sprintln(len(data), crc32.ChecksumIEEE(data), outcome(err))
}

// describe leaves out the size, links and time of a directory, in which file systems differ.
func describe(info fs.FileInfo, err error) string {
	if err != nil {
		return outcome(err)
	}
	var stat ext4.Stat
	switch sys := info.Sys().(type) {
	case *ext4.Stat:
		stat = *sys
	case *syscall.Stat_t:
		stat = ext4.Stat{UID: sys.Uid, GID: sys.Gid, Links: uint32(sys.Nlink)}
	}
	text := fmt.Sprintln(info.Name(), info.Mode(), stat.UID, stat.GID)
	if !info.IsDir() {
		text += fmt.Sprintln(info.Size(), stat.Links, min(info.ModTime().UnixNano(), recent.UnixNano()))
	}
	return text
}

func listing(entries []fs.DirEntry, err error) string {
	var names []string
	for _, entry := range entries {
		names = append(names, fs.FormatDirEntry(entry))
	}
	slices.Sort(names)
	return fmt.Sprint(names, outcome(err))
}

func (s *side) dump(t *testing.T, dir string) (lines []string) {
	entries, err := s.readDir(strings.TrimSuffix(s.prefix+dir, "/"))
	require.NoError(t, err)
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		lines = append(lines, name, describe(entry.Info()))
		switch entry.Type() {
		case fs.ModeDir:
			lines = append(lines, s.dump(t, name)...)
		case fs.ModeSymlink:
			target, err := s.readLink(s.prefix + name)
			lines = append(lines, target, outcome(err))
		default:
			lines = append(lines, content(s.readFile(s.prefix+name)))
		}
	}
	return lines
}

// A model draws operations.
type model struct {
	*rand.Rand
	privileged bool     // so modes do not get in the way, and owners can change
	known      []string // names that were made lately
}

func pick[T any](m *model, choices ...T) T { return choices[m.IntN(len(choices))] }

func (m *model) name() string {
	element := pick(m, "a", "b", "c", "d", fmt.Sprint(strings.Repeat("n", 1+m.IntN(3)*120), m.IntN(40)))
	switch known := pick(m, m.known...); {
	case m.IntN(200) == 0:
		return strings.Repeat("n", 256)
	case m.IntN(2) == 0:
		return known
	case m.IntN(4) == 0 && len(known) < 500:
		return known + "/" + element
	case m.IntN(4) > 0:
		return path.Join(path.Dir(known), element)
	}
	return element
}

// target never climbs or starts with a slash, so the host's side stays in its folder.
func (m *model) target() string {
	return pick(m, "a", "b", "c", ".", "a/b", "./d", "b/", "c//a", "", strings.Repeat("./", 29+m.IntN(2))+"a", strings.Repeat("./", 400)+"b")
}

func (m *model) mode() fs.FileMode {
	mode := fs.FileMode(m.IntN(0o1000))
	if !m.privileged {
		return mode | 0o700
	}
	// Kernels differ about a set-group-ID file that its group cannot run.
	return mode | pick(m, 0, 0, 0, fs.ModeSetuid, fs.ModeSetgid|0o010, fs.ModeSticky)
}

func (m *model) id() int {
	if m.privileged {
		return pick(m, -1, 0, 1000, 1001)
	}
	return -1
}

func (m *model) size() int { return m.IntN(pick(m, 2, 100, 5000, 5000, 70_000, 300_000)) }

// An operation returns its results, which end with the outcome.
type operation func(*side) string

func (m *model) next() (kind, name string, op operation) {
	name, other, target, mode, uid, gid := m.name(), m.name(), m.target(), m.mode(), m.id(), m.id()
	slot, size, offset := m.IntN(len(side{}.files)), m.size(), int64(m.size()*pick(m, 1, 1, 1, 10)-m.IntN(2))
	when := time.Unix(m.Int64N(recent.Unix()), m.Int64N(1e9))
	flags := pick(m, os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR, os.O_RDWR) | pick(m, 0, os.O_CREATE, os.O_CREATE, os.O_CREATE|os.O_EXCL) |
		pick(m, 0, 0, 0, 0, os.O_APPEND, os.O_TRUNC, syscall.O_NOFOLLOW)
	whence, dataSeed := m.IntN(3), m.IntN(1<<24)
	onFile := func(do func(file) string) operation {
		return func(s *side) string {
			if s.files[slot] == nil {
				return "no file"
			}
			return do(s.files[slot])
		}
	}
	counted := func(n int, err error) string { return fmt.Sprint(n, outcome(err)) }
	choices := []struct {
		kind   string
		weight int
		op     operation
	}{
		{"open", 14, func(s *side) string {
			closed := s.close(slot)
			f, err := s.open(s.prefix+name, flags, mode)
			if err == nil {
				s.files[slot] = f
			}
			return outcome(closed) + outcome(err)
		}},
		{"mkdir", 3, func(s *side) string { return outcome(s.mkdir(s.prefix+name, mode)) }},
		{"mkdirall", 2, func(s *side) string { return outcome(s.mkdirAll(s.prefix+name, mode)) }},
		{"symlink", 3, func(s *side) string { return outcome(s.symlink(target, s.prefix+name)) }},
		{"link", 4, func(s *side) string { return outcome(s.link(s.prefix+other, s.prefix+name)) }},
		{"rename", 7, func(s *side) string { return outcome(s.rename(s.prefix+other, s.prefix+name)) }},
		{"remove", 6, func(s *side) string { return outcome(s.remove(s.prefix + name)) }},
		{"removeall", 1, func(s *side) string { return outcome(s.removeAll(s.prefix + name)) }},
		{"chmod", 2, func(s *side) string { return outcome(s.chmod(s.prefix+name, mode)) }},
		{"chown", 1, func(s *side) string { return outcome(s.chown(s.prefix+name, uid, gid)) }},
		{"lchown", 1, func(s *side) string { return outcome(s.lchown(s.prefix+name, uid, gid)) }},
		{"chtimes", 3, func(s *side) string { return outcome(s.chtimes(s.prefix+name, when, when)) }},
		{"truncate", 3, func(s *side) string {
			if info, err := s.stat(s.prefix + name); err == nil && info.Size() == offset && !info.IsDir() {
				return "file systems differ in whether that changes the time"
			}
			return outcome(s.truncate(s.prefix+name, offset))
		}},
		{"stat", 3, func(s *side) string { return describe(s.stat(s.prefix+name)) + describe(s.lstat(s.prefix+name)) }},
		{"readlink", 1, func(s *side) string {
			target, err := s.readLink(s.prefix + name)
			return target + outcome(err)
		}},
		{"readfile", 3, func(s *side) string { return content(s.readFile(s.prefix + name)) }},
		{"readdir", 2, func(s *side) string { return listing(s.readDir(s.prefix + name)) }},
		{"write", 10, onFile(func(f file) string { return counted(f.Write(testdisk.Bytes(dataSeed, size))) })},
		{"writeat", 10, onFile(func(f file) string {
			n, err := f.WriteAt(testdisk.Bytes(dataSeed, size), offset)
			if err != nil && strings.Contains(err.Error(), "O_APPEND") {
				return "refused" // os has a bare error for this
			}
			return counted(n, err)
		})},
		{"read", 4, onFile(func(f file) string {
			data := make([]byte, size)
			n, err := f.Read(data)
			return content(data[:n], err)
		})},
		{"readat", 5, onFile(func(f file) string {
			data := make([]byte, size)
			n, err := f.ReadAt(data, offset)
			return content(data[:n], err)
		})},
		{"seek", 3, onFile(func(f file) string {
			if info, err := f.Stat(); err != nil || info.IsDir() {
				return outcome(err)
			}
			at, err := f.Seek(offset-int64(size), whence)
			return counted(int(at), err)
		})},
		{"ftruncate", 3, onFile(func(f file) string { return outcome(f.Truncate(offset)) })},
		{"fchmod", 1, onFile(func(f file) string { return outcome(f.Chmod(mode)) })},
		{"fchown", 1, onFile(func(f file) string { return outcome(f.Chown(uid, gid)) })},
		{"fstat", 4, onFile(func(f file) string { return describe(f.Stat()) })},
	}
	for n := m.IntN(100); ; choices = choices[1:] {
		if n -= choices[0].weight; n < 0 {
			return choices[0].kind, name, choices[0].op
		}
	}
}

func TestRandomOperationsAgreeWithTheHost(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	onEachBlockSize(t, func(t *testing.T, blockSize int) {
		image, dir := testdisk.Format(t, 1<<30, blockSize, "-J", "size=4"), t.TempDir()
		m := &model{Rand: rand.New(rand.NewPCG(*seed, uint64(blockSize))), known: []string{"a"}}
		m.privileged = os.Geteuid() == 0 && os.Chown(dir, 1001, 1001) == nil
		require.NoError(t, errors.Join(os.Chown(dir, os.Geteuid(), os.Getegid()), os.Chmod(dir, 0o755)))
		host, tally := hostSide(dir), map[string]int{}
		for done := 0; done < *operations; {
			testdisk.With(t, image, func(fsys *ext4.FS) {
				require.NoError(t, fsys.MkdirAll("top", 0o755))
				ours := volumeSide(fsys)
				require.Equal(t, host.dump(t, ""), ours.dump(t, ""), "after reopening")
				for end := min(done+sessionLength, *operations); done < end; done++ {
					kind, name, op := m.next()
					want := op(host)
					require.Equal(t, want, op(ours), "operation %d: %s %s", done, kind, name)
					if !strings.Contains(want, "Error") && want != "no file" {
						tally[kind]++
					}
					if _, err := host.lstat(host.prefix + name); err == nil && !slices.Contains(m.known, name) {
						m.known = append(m.known[max(0, len(m.known)-20):], name)
					}
				}
				require.Equal(t, host.dump(t, ""), ours.dump(t, ""))
				for slot := range host.files { // ours are left to the volume's Close
					require.NoError(t, host.close(slot))
				}
			})
			testdisk.Check(t, image)
		}
		t.Log("operations that succeeded:", tally)
	})
}
