package netd

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A rendezvous is the private folder in which each finisher has a listening socket, named after
// its token. Keepers connect to it, so a finisher can outlive one without the right to connect to anything.
type rendezvous struct{ folder *os.File }

func openRendezvous(dir string) (rendezvous, error) {
	path := filepath.Join(dir, "finishers")
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return rendezvous{}, err
	}
	folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	return rendezvous{folder}, err
}

func (r rendezvous) close() { _ = r.folder.Close() }

// path is short enough for a socket's name, however long that of netd's folder is.
func (r rendezvous) path(token string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", r.folder.Fd(), token)
}

func (r rendezvous) tokens() map[string]bool {
	tokens := map[string]bool{}
	entries, _ := os.ReadDir(r.path("")) // those that are missed are given up, as if they had died
	for _, entry := range entries {
		tokens[entry.Name()] = true
	}
	return tokens
}

// remove tells a finisher that no keeper will call again.
func (r rendezvous) remove(token string) { _ = os.Remove(r.path(token)) }

// finisherFiles are what a finisher starts with: its socket, and that socket's name, to see whether it has been removed.
type finisherFiles struct{ socket, name *os.File }

func (f finisherFiles) close() { _, _ = f.socket.Close(), f.name.Close() }

func (r rendezvous) listen(token string) (files finisherFiles, err error) {
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: r.path(token)})
	if err != nil {
		return files, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	files.name, err = os.OpenFile(r.path(token), unix.O_PATH, 0)
	if err != nil {
		return files, err
	}
	files.socket, err = listener.File()
	if err != nil {
		_ = files.name.Close()
	}
	return files, err
}

func (r rendezvous) dial(token string) (*net.UnixConn, error) {
	return net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: r.path(token)})
}
