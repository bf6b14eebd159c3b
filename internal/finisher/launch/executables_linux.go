package launch

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

const ownExecutable = "/proc/self/exe"

// executables lists what may serve as a finisher, best first. The duet command is
// preferred, because the program's own executable runs other packages' initialisers again.
func executables() (paths []string) {
	// A program that gained privilege when it was started must not trust PATH or its own path, which its caller chose.
	if !gainedPrivilege() {
		if own, err := os.Executable(); err == nil {
			paths = append(paths, filepath.Join(filepath.Dir(own), "duet"))
		}
		if found, err := exec.LookPath("duet"); err == nil {
			paths = append(paths, found)
		}
		paths = slices.DeleteFunc(slices.Compact(paths), func(path string) bool { return !isTrusted(path) })
	}
	if isGoExecutable() {
		paths = append(paths, ownExecutable)
	}
	return paths
}

// isTrusted reports whether only this user and root can change the file, or put another in its place in its folder.
func isTrusted(path string) bool {
	isGuarded := func(path string) bool {
		info, err := os.Stat(path)
		if err != nil {
			return false
		}
		owner := info.Sys().(*syscall.Stat_t).Uid
		return (owner == 0 || int(owner) == os.Geteuid()) && info.Mode().Perm()&0o022 == 0
	}
	return isGuarded(path) && isGuarded(filepath.Dir(path))
}

// gainedPrivilege reports a setuid or setgid executable, or one with file capabilities (getauxval(3)).
func gainedPrivilege() bool {
	const atSecure = 23
	vector, err := unix.Auxv()
	return err != nil || slices.ContainsFunc(vector, func(entry [2]uintptr) bool { return entry[0] == atSecure && entry[1] != 0 })
}

// isGoExecutable is false in a library or a plugin, where the executable is someone else's and would run its own main.
func isGoExecutable() bool {
	info, known := debug.ReadBuildInfo()
	return !known || !slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool {
		return s.Key == "-buildmode" && s.Value != "exe" && s.Value != "pie"
	})
}
