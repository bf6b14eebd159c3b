package folder

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/duet/duet/internal/system/rundir"
	"github.com/duet/duet/vif/internal/control"
)

// The names in the folder, besides control.SocketName and rundir.Programs.
const (
	lockName      = "netd.lock"
	stateName     = "netd.state"
	finishersName = "finishers"
)

const cure = "set DUET_DIR to a folder that only netd's user can write"

// A Folder is netd's runtime folder, which one keeper has locked. Any goroutine may call it.
type Folder struct {
	dir string
	log *slog.Logger

	mu         sync.Mutex // No other lock is taken while it is held.
	lock       *os.File
	lineage    []directory // The folder and its ancestors, each after its parent.
	subfolders []directory
	hasState   bool // The state file has been read or written, so it is missed if it goes.
}

// Open makes the folder if need be, and keeps other keepers out of it until Close.
func Open(dir string, log *slog.Logger) (*Folder, error) {
	if len(filepath.Join(dir, control.SocketName)) >= len(syscall.RawSockaddrUnix{}.Path) {
		return nil, fmt.Errorf("%s is too long for a socket's name; use a DUET_DIR of under 97 bytes", dir)
	}
	f := &Folder{dir: dir, log: log}
	if err := f.create(); err != nil {
		return nil, fmt.Errorf("%w; %s", err, cure)
	}
	if err := f.takeLock(); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *Folder) create() error {
	_, missing := os.Stat(f.dir)
	if err := os.MkdirAll(f.dir, 0o755); err != nil {
		return err
	}
	if missing != nil {
		// The umask is overridden, because the socket's mode decides who may attach.
		if err := os.Chmod(f.dir, 0o755); err != nil {
			return err
		}
	}
	if err := rundir.MakePrograms(f.dir); err != nil {
		return err
	}
	if err := os.Mkdir(f.path(finishersName), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	absolute, err := filepath.Abs(f.dir)
	if err != nil {
		return err
	}
	for path := absolute; path != "/"; path = filepath.Dir(path) {
		f.lineage = slices.Insert(f.lineage, 0, directory{path: path})
	}
	f.subfolders = []directory{{path: f.path(rundir.Programs)}, {path: f.path(finishersName)}}
	return errors.Join(recordAll(f.lineage), recordAll(f.subfolders))
}

// Close unlocks the folder. Its files stay for the next keeper.
func (f *Folder) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = f.lock.Close()
}

func (f *Folder) path(name string) string { return filepath.Join(f.dir, name) }

func (f *Folder) takeLock() error {
	lock, err := os.OpenFile(f.path(lockName), os.O_CREATE|os.O_RDWR|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return fmt.Errorf("%w; %s", err, cure)
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = lock.Close()
		return fmt.Errorf("another netd is using %s (%w); stop it, or give this one another DUET_DIR", f.dir, err)
	}
	if f.lock != nil {
		_ = f.lock.Close()
	}
	f.lock = lock
	return nil
}

// isLocked reports whether the file that the keeper has locked still has its name.
func (f *Folder) isLocked() bool {
	held, err := f.lock.Stat()
	return err == nil && rundir.IsAt(f.path(lockName), held)
}

// reclaim makes sure, under f.mu, that the folder exists and is this keeper's. Everything
// that writes to the folder calls it first, so that it never spoils another keeper's files.
func (f *Folder) reclaim() error {
	if f.isLocked() {
		return nil
	}
	for _, d := range f.lineage {
		if err := d.restore(); err != nil {
			return err
		}
	}
	return f.takeLock()
}

// restoreSubfolders is reclaim, and also puts back the directories inside the folder.
func (f *Folder) restoreSubfolders() error {
	err := f.reclaim()
	if err != nil {
		return err
	}
	for _, d := range f.subfolders {
		err = errors.Join(err, d.restore())
	}
	return err
}

// WriteState replaces the state file in one step. The file is not synced, since the
// programs that it describes do not outlast the machine either.
func (f *Folder) WriteState(data []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hasState = true
	if err := f.reclaim(); err != nil {
		return err
	}
	draft := f.path(stateName + ".new")
	_ = os.Remove(draft)
	file, err := os.OpenFile(draft, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(draft, f.path(stateName))
}

// ReadState returns what the last keeper wrote. It refuses a file of another user.
func (f *Folder) ReadState() ([]byte, error) {
	file, err := os.OpenFile(f.path(stateName), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || rundir.Owner(info) != os.Geteuid() {
		return nil, fmt.Errorf("%s is another user's", file.Name())
	}
	f.mu.Lock()
	f.hasState = true
	f.mu.Unlock()
	return io.ReadAll(file)
}
