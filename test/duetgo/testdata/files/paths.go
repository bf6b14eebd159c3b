package main

import (
	"fmt"
	"io/fs"
	"math/rand"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	. "syscall"
)

// paths makes random calls whose paths cross the mount point in both directions. It never leaves top.
func paths() {
	seed, count := get(strconv.Atoi(os.Args[3])), get(strconv.Atoi(os.Args[4]))
	random := rand.New(rand.NewSource(int64(seed)))
	pick := func(choices ...string) string { return choices[random.Intn(len(choices))] }
	name := func() string {
		name := pick("", "", "", "./", top+"/", top+"/data/", top+"/in/", top+"//data/../")
		for n := random.Intn(3); n > 0; n-- {
			name += pick("a", "a", "b", "data", "in", "out", ".", "..") + "/"
		}
		return name + pick("a", "a", "b", "b", "c", "c", "data", "in", "out", "..", ".", "a/", "c/")
	}
	must(os.Chdir(top))
	must(os.Symlink("data", "in"))
	must(os.Symlink(top, "data/out"))
	dirs := []int{atCWD, atCWD, get(Open(top, 0, 0)), get(Open("data", 0, 0))}
	for step := 0; step < count; step++ {
		slot := random.Intn(len(dirs))
		dir, first, other := dirs[slot], name(), name()
		if leaves(dir, first) || leaves(atCWD, first) || leaves(atCWD, other) {
			continue
		}
		kind := random.Intn(14)
		report := show(fmt.Sprint(step, " call ", kind, " at ", slot, " ", first, " ", other))
		switch kind {
		case 0, 1:
			fd, err := Openat(dir, first, O_CREAT|O_WRONLY|O_APPEND|[]int{0, 0, O_EXCL, O_NOFOLLOW}[random.Intn(4)], 0o644)
			if report(err); err == nil {
				get(Write(fd, []byte(fmt.Sprint(step, " "))))
				must(Close(fd))
			}
		case 2, 3:
			report(Mkdirat(dir, first, 0o755))
		case 4:
			report(os.Symlink(pick("a", "b/c", "c/", "data/a", "in", top+"/data/b", top+"/a", top+"/data", top+"/data/../c"), first))
		case 5:
			report(Unlinkat(dir, first))
		case 6:
			report(callAt(SYS_UNLINKAT, dir, first, atRemoveDir, 0))
		case 7:
			report(callAtBoth(sysRenameat2, dir, first, atCWD, other, 0) == "0")
		case 8:
			report(callAtBoth(SYS_LINKAT, dir, first, atCWD, other, atFollow*random.Intn(2)) == "0")
		case 9:
			report(describe(os.Stat(first)), describe(os.Lstat(first)))
		case 10:
			report(os.Readlink(first))
		case 11:
			report(Chdir(first), get(Getwd()))
		case 12:
			fd, err := Openat(dir, first, O_DIRECTORY, 0)
			if report(err); err == nil && dir != atCWD {
				dirs[slot] = fd
			}
		case 13:
			report(Fchmodat(dir, first, uint32(0o700+step%64), 0), Truncate(other, 1))
		}
		if _, err := Getwd(); err != nil {
			must(Chdir(top))
		}
		for i, fd := range dirs {
			var stat Stat_t
			if fd != atCWD && Fstat(fd, &stat) == nil && stat.Nlink == 0 {
				dirs[i] = get(Open(top+"/data", 0, 0))
			}
		}
	}
	for _, root := range []string{top + "/data", top} {
		must(filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
			if root == top && name == top+"/data" || entry.Name() == "lost+found" {
				return fs.SkipDir
			}
			if entry.Type().IsRegular() {
				show(name)(describe(entry.Info()), contents(name))
			} else {
				show(name)(describe(entry.Info()))
			}
			return err
		}))
	}
}

// leaves reports whether a path passes the folder above top. No link that paths makes can lead there.
func leaves(dir int, name string) bool {
	var above, here Stat_t
	must(Stat(filepath.Dir(top), &above))
	for end := range name {
		if !strings.HasSuffix(name[:end+1], "..") {
			continue
		}
		if fd, err := Openat(dir, name[:end+1], oPath, 0); err == nil {
			must(Fstat(fd, &here))
			must(Close(fd))
			if here.Dev == above.Dev && here.Ino == above.Ino {
				return true
			}
		}
	}
	return false
}
