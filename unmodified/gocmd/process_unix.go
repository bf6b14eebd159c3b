//go:build linux || darwin || freebsd

package gocmd

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// replaceProcess becomes another program, which so gets the signals and gives the exit status.
func replaceProcess(line []string) error {
	path, err := exec.LookPath(line[0])
	if err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", path, syscall.Exec(path, line, os.Environ()))
}

// lockFolder waits until no other process holds the folder's lock. The lock only saves work, so a
// failure to take it is no error.
func lockFolder(dir string) (unlock func()) {
	f, err := os.Open(dir)
	if err != nil {
		return func() {}
	}
	_ = syscall.Flock(int(f.Fd()), syscall.LOCK_EX)
	return func() { f.Close() }
}
