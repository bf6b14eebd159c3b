package folder

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Each finisher listens on a socket in a private subfolder, named after its token. Keepers connect
// to that, so a finisher can outlive one keeper and serve the next without the right to connect to anything.

// reachFinisher calls use with a path for a finisher's socket that is short enough for
// a socket address, however long the folder's own path is.
func (f *Folder) reachFinisher(token string, use func(path string) error) error {
	subfolder, err := os.OpenFile(f.path(finishersName), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer subfolder.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", subfolder.Fd(), token))
}

// Finishers returns the tokens that have a socket.
func (f *Folder) Finishers() map[string]bool {
	tokens := map[string]bool{}
	entries, _ := os.ReadDir(f.path(finishersName)) // A finisher that is missed is given up, as if it had died.
	for _, entry := range entries {
		tokens[entry.Name()] = true
	}
	return tokens
}

// HasLostFinisher reports whether a finisher's socket has been removed.
func (f *Folder) HasLostFinisher(token string) bool {
	_, err := os.Lstat(filepath.Join(f.dir, finishersName, token))
	return errors.Is(err, fs.ErrNotExist)
}

// RemoveFinisher removes a finisher's socket, which tells it that no keeper will call again.
func (f *Folder) RemoveFinisher(token string) { _ = f.reachFinisher(token, os.Remove) }

// FinisherFiles are a finisher's listening socket, and that socket's file, from which it sees whether it has been removed.
type FinisherFiles struct{ Socket, Name *os.File }

// Close closes both files. It may be called again.
func (f FinisherFiles) Close() { _, _ = f.Socket.Close(), f.Name.Close() }

// ListenForFinisher makes a finisher's socket.
func (f *Folder) ListenForFinisher(token string) (files FinisherFiles, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.restoreSubfolders(); err != nil {
		return files, err
	}
	err = f.reachFinisher(token, func(path string) error {
		listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: path})
		if err != nil {
			return err
		}
		listener.SetUnlinkOnClose(false)
		defer listener.Close()
		files.Name, err = os.OpenFile(path, unix.O_PATH, 0)
		if err == nil {
			files.Socket, err = listener.File()
		}
		if err != nil {
			files.Close()
			_ = os.Remove(path)
		}
		return err
	})
	return files, err
}

// DialFinisher connects to a finisher's socket.
func (f *Folder) DialFinisher(token string) (conn *net.UnixConn, err error) {
	err = f.reachFinisher(token, func(path string) (err error) {
		conn, err = net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: path})
		return err
	})
	return conn, err
}
