package netd

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/duet/duet/internal/system/rundir"
	"github.com/duet/duet/vif/internal/control"
)

// lockFolder makes the folder if need be, and keeps other keepers out of it until the file is closed.
func lockFolder(dir string) (*os.File, error) {
	const cure = "set DUET_DIR to a folder that only netd's user can write"
	if len(filepath.Join(dir, control.SocketName)) >= len(syscall.RawSockaddrUnix{}.Path) {
		return nil, fmt.Errorf("%s is too long for a socket's name; use a DUET_DIR of under 97 bytes", dir)
	}
	_, missing := os.Stat(dir)
	err := os.MkdirAll(dir, 0o755)
	if err == nil && missing != nil {
		err = os.Chmod(dir, 0o755) // whatever the umask: the socket's mode decides who may attach
	}
	if err == nil {
		err = rundir.MakeCommons(dir)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, cure)
	}
	lock, err := os.OpenFile(filepath.Join(dir, "netd.lock"), os.O_CREATE|os.O_RDWR|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, cure)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("another netd is using %s (%w); stop it, or give this one another DUET_DIR", dir, err)
	}
	return lock, nil
}

// socketGroup returns -1, which chown ignores, for no name.
func socketGroup(name string) (int, error) {
	if name = strings.TrimSpace(name); name == "" {
		return -1, nil
	}
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	gid, err := strconv.ParseUint(name, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("there is no group %q; give --socket-group an existing name or a number", name)
	}
	return int(gid), nil
}

func listen(config Config, gid int) (*net.UnixListener, error) {
	// It gets its name only once it has its mode.
	path := filepath.Join(config.Dir, control.SocketName)
	private := filepath.Join(config.Dir, ".netd")
	_ = os.RemoveAll(private)
	if err := os.Mkdir(private, 0o700); err != nil {
		return nil, err
	}
	defer os.RemoveAll(private)
	unnamed := filepath.Join(private, "s")
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: unnamed})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := errors.Join(os.Chown(unnamed, -1, gid), os.Chmod(unnamed, config.SocketMode&fs.ModePerm), os.Rename(unnamed, path)); err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("%w; netd's user must own its folder and belong to --socket-group", err)
	}
	return listener, nil
}

// programPath returns where an upgrade looks. It is the path that netd was
// started by, so a symbolic link that has been pointed elsewhere counts.
func programPath() (string, error) {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		found, _ := os.Stat(path)
		if self, err := os.Stat("/proc/self/exe"); err == nil && os.SameFile(found, self) {
			return filepath.Abs(path)
		}
	}
	return os.Executable()
}
