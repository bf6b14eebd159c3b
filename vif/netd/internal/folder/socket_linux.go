package folder

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/duet/duet/internal/system/rundir"
	"github.com/duet/duet/vif/internal/control"
)

const (
	// checkInterval is how often the folder is checked for missing files.
	checkInterval = 125 * time.Millisecond
	// removalTime lets an `rm -r` finish before the files are put back, which would make it fail.
	removalTime = 20 * time.Millisecond
	// acceptRetry is the pause after running out of descriptors or memory.
	acceptRetry = 125 * time.Millisecond
)

// LookupGroup takes a group's name or number. For no name it returns -1, which chown ignores.
func LookupGroup(name string) (int, error) {
	name = strings.TrimSpace(name)
	if name == "" {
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

// A Socket is the socket on which programs and commands reach the keeper.
type Socket struct {
	folder   *Folder
	listener *net.UnixListener
	file     fs.FileInfo // The socket's file, as it was last seen.
}

// Listen makes the keeper's socket. The caller must then call [Socket.Serve].
func (f *Folder) Listen(mode fs.FileMode, gid int) (*Socket, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.reclaim(); err != nil {
		return nil, err
	}
	s := &Socket{folder: f}
	if err := s.listen(permissions{mode: mode & fs.ModePerm, uid: -1, gid: gid}); err != nil {
		return nil, err
	}
	return s, nil
}

// listen binds in a private directory, so that the socket gets its name only once it has its permissions.
func (s *Socket) listen(p permissions) error {
	private := s.folder.path(".netd")
	_ = os.RemoveAll(private)
	if err := os.Mkdir(private, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(private)
	draft := filepath.Join(private, "s")
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: draft})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	var file fs.FileInfo
	if err = p.apply(draft); err == nil {
		file, err = os.Lstat(draft)
	}
	if err == nil {
		err = os.Rename(draft, s.folder.path(control.SocketName))
	}
	if err != nil {
		_ = listener.Close()
		return fmt.Errorf("%w; netd's user must own its folder and belong to --socket-group", err)
	}
	s.listener, s.file = listener, file
	return nil
}

// Serve calls answer on a goroutine of its own for each connection, until ctx ends and those calls have returned.
// Meanwhile it puts back whatever is removed from the folder. For the state file it calls save, which must call [Folder.WriteState].
func (s *Socket) Serve(ctx context.Context, answer func(*net.UnixConn), save func()) {
	var running sync.WaitGroup
	defer running.Wait()
	start := func(listener *net.UnixListener) {
		running.Go(func() { s.accept(listener, &running, answer) })
	}
	start(s.listener)
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for reported := ""; ; {
		select {
		case <-ctx.Done():
			_ = s.listener.Close()
			return
		case <-ticker.C:
		}
		if s.isIntact() {
			reported = ""
			continue
		}
		time.Sleep(removalTime)
		save()
		old := s.listener
		err := s.restore()
		if s.listener != old {
			_ = old.Close()
			start(s.listener)
		}
		if log := s.folder.log; err != nil && err.Error() != reported {
			reported = err.Error()
			log.Error("files were removed from netd's folder and cannot be put back; netd keeps trying, and a restart keeps connections", "dir", s.folder.dir, "cause", err)
		} else if err == nil && s.isIntact() {
			log.Warn("files were removed from netd's folder, and have been put back", "dir", s.folder.dir)
		}
	}
}

func (s *Socket) accept(listener *net.UnixListener, running *sync.WaitGroup, answer func(*net.UnixConn)) {
	for {
		conn, err := listener.AcceptUnix()
		switch {
		case err == nil:
			running.Go(func() { answer(conn) })
		case errors.Is(err, net.ErrClosed):
			return
		default:
			s.folder.log.Warn("cannot accept a connection", "cause", err)
			time.Sleep(acceptRetry)
		}
	}
}

// isIntact reports whether nothing is missing from the folder. It notes changes of permissions as it goes.
func (s *Socket) isIntact() bool {
	f := s.folder
	f.mu.Lock()
	defer f.mu.Unlock()
	file, err := os.Lstat(f.path(control.SocketName))
	if err != nil || !os.SameFile(file, s.file) || !f.isLocked() {
		return false
	}
	s.file = file
	if recordAll(f.lineage) != nil || recordAll(f.subfolders) != nil {
		return false
	}
	_, err = os.Lstat(f.path(stateName))
	return err == nil || !f.hasState
}

// restore puts back the lock, the subfolders and the socket.
func (s *Socket) restore() error {
	f := s.folder
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.restoreSubfolders()
	if f.isLocked() && !rundir.IsAt(f.path(control.SocketName), s.file) {
		err = errors.Join(err, s.listen(permissionsOf(s.file)))
	}
	return err
}
