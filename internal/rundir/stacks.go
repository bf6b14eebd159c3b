package rundir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// commons is where programs put their sockets in a folder that only netd's user can write.
const commons = "programs"

// lastResort is followed by the id of a user who has no other folder. TMPDIR
// is ignored, since a program and the command that looks for it may differ in that.
const lastResort = "/tmp/duet-user-"

func isGiven(dir string) bool {
	return strings.TrimSpace(dir) != "" || strings.TrimSpace(os.Getenv("DUET_DIR")) != ""
}

// MakeCommons lets every user's programs have a control socket under dir, which must exist.
func MakeCommons(dir string) error {
	path := filepath.Join(dir, commons)
	if err := os.Mkdir(path, 0o700); os.IsExist(err) {
		return nil // its mode is the operator's to choose
	} else if err != nil {
		return err
	}
	return os.Chmod(path, 0o777|fs.ModeSticky)
}

// Place calls try with one folder after another until it can put a stack's
// socket there. If none will do, it returns the first error.
func Place(dir string, try func(folder string) error) error {
	folders := Search(dir)
	first := os.MkdirAll(folders[0], 0o755)
	if first == nil {
		if first = try(folders[0]); first == nil {
			return nil
		}
	}
	if try(filepath.Join(folders[len(folders)-1], commons)) == nil {
		return nil
	}
	if own := fmt.Sprint(lastResort, os.Geteuid()); !isGiven(dir) && makePrivate(own) && try(own) == nil {
		return nil
	}
	return first
}

// makePrivate reports false if someone else got there first.
func makePrivate(path string) bool {
	_ = os.Mkdir(path, 0o700)
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && Owner(info) == os.Geteuid()
}

// Owner returns the user that a file belongs to.
func Owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// Stacks returns the folders that may hold the sockets of stacks that this user may ask. Root may ask everyone's.
func Stacks(dir string) []string {
	folders := Search(dir)
	folders = append(folders, filepath.Join(folders[len(folders)-1], commons))
	if isGiven(dir) {
		return folders
	}
	user := fmt.Sprint(os.Geteuid())
	if user == "0" {
		user = "[0-9]*"
	}
	for _, pattern := range []string{"/run/user/" + user + "/duet", lastResort + user} {
		found, _ := filepath.Glob(pattern) // fails only for a bad pattern
		folders = append(folders, found...)
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}
