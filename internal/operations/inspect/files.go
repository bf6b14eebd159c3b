package inspect

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/internal/system/rundir"
)

// A socket's file is named SLUG.ID.ctl. The slug is a short form of the stack's name, so that a command need not ask
// every stack for its name, and wait for those that are stopped. The ID is random.
const (
	maxSlug    = 16
	idBytes    = 4
	suffix     = ".ctl"
	socketMode = 0o600
	backlog    = 128
	// maxFiles bounds what is read of a folder, which other users may be able to fill.
	maxFiles = 8192
)

func slug(name string) string {
	safe := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' {
			return r
		}
		return '_'
	}, Printable(name))
	return safe[:min(len(safe), maxSlug)]
}

// withSocketAddress calls use with a socket address for path. If the path is too long for that, the address goes
// through a descriptor of its folder.
func withSocketAddress(path string, use func(address string) error) error {
	if len(path) < len(syscall.RawSockaddrUnix{}.Path) {
		return use(path)
	}
	if runtime.GOOS != "linux" {
		return syscall.ENAMETOOLONG
	}
	dir, err := openFolder(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

// openFolder uses O_DIRECTORY, so that it does not block on a named pipe that someone has put at the path.
func openFolder(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
}

// listen makes a control socket. The file gets its final name only once the socket listens, because another process
// would otherwise remove it as stale.
func listen(folder, name string) (_ *net.UnixListener, path string, err error) {
	var id [idBytes]byte
	_, _ = rand.Read(id[:]) // never fails
	if folder, err = filepath.Abs(folder); err != nil {
		return nil, "", err
	}
	stem := filepath.Join(folder, slug(name)+"."+hex.EncodeToString(id[:]))
	unnamed, path := stem+".new", stem+suffix
	syscall.ForkLock.RLock()
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	syscall.CloseOnExec(fd)
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, "", os.NewSyscallError("socket", err)
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	if err := withSocketAddress(unnamed, func(address string) error { return bindPrivately(fd, address) }); err != nil {
		return nil, "", fmt.Errorf("make a socket in %s: %w", folder, err)
	}
	defer os.Remove(unnamed)
	if err := syscall.Listen(fd, backlog); err != nil {
		return nil, "", os.NewSyscallError("listen", err)
	}
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, "", err
	}
	if err := os.Rename(unnamed, path); err != nil {
		_ = listener.Close()
		return nil, "", err
	}
	return listener.(*net.UnixListener), path, nil
}

// targetsIn lists a folder's sockets that this user may ask, stale ones too.
func targetsIn(folder string) (targets []Target) {
	folder, _ = filepath.Abs(folder) // an address that starts with @ would be an abstract one
	dir, err := openFolder(folder)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(maxFiles) // After an error, it uses the names that could be read.
	slices.Sort(names)
	pattern := regexp.MustCompile(`^([\w-]*)\.([0-9a-f]{8})\.ctl$`)
	for _, name := range names {
		parts, path := pattern.FindStringSubmatch(name), filepath.Join(folder, name)
		if parts == nil {
			continue
		}
		info, err := os.Lstat(path)
		if err == nil && info.Mode().Type() == fs.ModeSocket && (os.Geteuid() == 0 || os.Geteuid() == rundir.Owner(info)) {
			targets = append(targets, Target{Hint: parts[1], ID: parts[2], UID: rundir.Owner(info), path: path})
		}
	}
	return targets
}

// ErrGone matches the error of asking a stack that has ended.
var ErrGone = errors.New("it has ended")

// errStale is the ErrGone of a killed program, whose socket is still there.
var errStale = fmt.Errorf("%w", ErrGone)

// connect connects to the stack. It refuses a socket that is served by another user than the one who owns its file.
func (t Target) connect() (*net.UnixConn, peercred.Peer, error) {
	var c *net.UnixConn
	err := withSocketAddress(t.path, func(address string) (err error) {
		c, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: address})
		return err
	})
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, peercred.Peer{}, errStale
	case errors.Is(err, syscall.ENOENT):
		return nil, peercred.Peer{}, ErrGone
	case errors.Is(err, syscall.EAGAIN):
		return nil, peercred.Peer{}, errNoAnswer
	case err != nil:
		return nil, peercred.Peer{}, err
	}
	p, err := peercred.Of(c)
	if err == nil && p.UID != t.UID {
		err = fmt.Errorf("its socket belongs to user %d and is served by user %d; remove %s", t.UID, p.UID, t.path)
	}
	if err != nil {
		_ = c.Close()
		return nil, p, err
	}
	return c, p, nil
}

// probeFolder connects to each socket in a folder, to tell running stacks from the files that killed programs have
// left.
func probeFolder(folder string) (living []Target, stale []string) {
	for _, t := range targetsIn(folder) {
		c, p, err := t.connect()
		if err == nil {
			_ = c.Close()
		}
		t.PID = p.PID
		if errors.Is(err, errStale) {
			stale = append(stale, t.path)
		} else if !errors.Is(err, ErrGone) {
			living = append(living, t)
		}
	}
	return living, stale
}

// removeStale returns a folder's stacks, and removes its stale files.
func removeStale(folder string) []Target {
	living, stale := probeFolder(folder)
	for _, path := range stale {
		_ = os.Remove(path)
	}
	return living
}
