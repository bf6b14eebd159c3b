package rundir

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Programs names the subfolder in which programs put their sockets, when only netd's user can write the folder itself.
const Programs = "programs"

// privatePrefix, followed by a user's id, names the folder of a user who can write to no other. TMPDIR is ignored,
// because a program and the command that looks for it may have different values.
const privatePrefix = "/tmp/duet-user-"

func isGiven(dir string) bool {
	return strings.TrimSpace(dir) != "" || strings.TrimSpace(os.Getenv("DUET_DIR")) != ""
}

func programsOf(searched []string) string { return filepath.Join(searched[len(searched)-1], Programs) }

// MakePrograms lets every user's programs have a control socket under dir, which must exist.
func MakePrograms(dir string) error {
	path := filepath.Join(dir, Programs)
	if err := os.Mkdir(path, 0o700); os.IsExist(err) {
		return nil // The operator may have chosen another mode.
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
		first = try(folders[0])
		if first == nil {
			return nil
		}
	}
	if try(programsOf(folders)) == nil {
		return nil
	}
	if own := fmt.Sprint(privatePrefix, os.Geteuid()); !isGiven(dir) && makePrivate(own) && try(own) == nil {
		return nil
	}
	return first
}

// Foresee returns the folder that [Place] would use, and makes none.
func Foresee(dir string) (string, error) {
	folders := Search(dir)
	first := mayMake(folders[0])
	if first == nil {
		return folders[0], nil
	}
	if shared := programsOf(folders); mayWrite(shared) == nil {
		return shared, nil
	}
	own := fmt.Sprint(privatePrefix, os.Geteuid())
	if _, err := os.Lstat(own); !isGiven(dir) && mayMake(own) == nil && (err != nil || isFolderOf(os.Geteuid(), own)) {
		return own, nil
	}
	return "", fmt.Errorf("%s: %w", folders[0], first)
}

func mayWrite(folder string) error {
	return unix.Faccessat(unix.AT_FDCWD, folder+"/", unix.W_OK|unix.X_OK, unix.AT_EACCESS)
}

func mayMake(folder string) error {
	err := mayWrite(folder)
	if parent := filepath.Dir(folder); errors.Is(err, fs.ErrNotExist) && parent != folder {
		return mayMake(parent)
	}
	return err
}

// makePrivate makes a folder for this user alone. It reports false if another user has something at that path.
func makePrivate(path string) bool {
	_ = os.Mkdir(path, 0o700)
	return isFolderOf(os.Geteuid(), path)
}

func isFolderOf(uid int, path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && Owner(info) == uid
}

// Owner returns the user that a file belongs to.
func Owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// IsAt reports whether path still names a file that was seen earlier.
func IsAt(path string, file fs.FileInfo) bool {
	now, err := os.Lstat(path)
	return err == nil && os.SameFile(now, file)
}

// Stacks returns the folders that may hold the control sockets of stacks that this user may inspect. For root, others
// has the folders of other users. Root must remove nothing there, because those users could redirect the paths.
func Stacks(dir string) (own, others []string) {
	own = Search(dir)
	own = append(own, programsOf(own))
	if isGiven(dir) {
		return own, nil
	}
	for uid, folder := range userFolders("/run/user/*/duet", privatePrefix+"*") {
		switch self := os.Geteuid(); {
		case slices.Contains(own, folder):
		case uid == self:
			own = append(own, folder)
		case self == 0:
			others = append(others, folder)
		}
	}
	return own, others
}

// userFolders yields the folders that match a pattern and belong to the user whose id stands in place of its star. It
// skips symbolic links, with which anyone could have another folder's stacks listed twice.
func userFolders(patterns ...string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for _, pattern := range patterns {
			before, after, _ := strings.Cut(pattern, "*")
			found, _ := filepath.Glob(pattern) // fails only for a bad pattern
			for _, folder := range found {
				uid, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(folder, before), after))
				if err == nil && isFolderOf(uid, folder) && !yield(uid, folder) {
					return
				}
			}
		}
	}
}
