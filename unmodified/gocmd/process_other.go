//go:build !linux && !darwin && !freebsd

package gocmd

import (
	"errors"
	"os"
	"os/exec"
)

// replaceProcess runs another program, and exits with its status if it fails.
func replaceProcess(line []string) error {
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	err := cmd.Run()
	if exit, exited := errors.AsType[*exec.ExitError](err); exited {
		os.Exit(exit.ExitCode())
	}
	return err
}

// lockFolder takes no lock here, so links that run at once may repeat each other's work.
func lockFolder(string) (unlock func()) { return func() {} }
