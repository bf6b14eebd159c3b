package accesslog

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// StandardOutput is the path that stands for it.
	StandardOutput = "-"

	flushDelay = 50 * time.Millisecond
	// maxPending bounds the lines that wait to be written. More are dropped, and counted.
	maxPending = 8 << 20
)

// A Log starts out switched off.
type Log struct {
	on atomic.Bool

	mu      sync.Mutex
	pending []byte
	dropped int
	due     bool // a flush is on its way

	writing sync.Mutex // taken before mu
	out     io.WriteCloser
	spare   []byte
	failing bool
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

// Open opens a log's file for [Log.Switch]. It returns nil for an empty path.
func Open(path string) (io.WriteCloser, error) {
	switch path {
	case "":
		return nil, nil
	case StandardOutput:
		return unclosed{os.Stdout}, nil
	}
	// A FIFO that nobody reads must be an error, not a wait.
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|unix.O_NONBLOCK, 0o640)
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Check reports whether [Open] would work, and creates nothing.
func Check(path string) error {
	if path == "" || path == StandardOutput {
		return nil
	}
	err := unix.Access(path, unix.W_OK)
	if errors.Is(err, os.ErrNotExist) {
		err = unix.Access(filepath.Dir(path), unix.W_OK)
	} else if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
		err = unix.EISDIR
	}
	if err != nil {
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	return nil
}

// On reports whether entries are wanted.
func (l *Log) On() bool { return l.on.Load() }

// Add queues an entry.
func (l *Log) Add(e *Entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) < maxPending {
		l.pending = e.appendTo(l.pending)
	} else {
		l.dropped++
	}
	if !l.due {
		l.due = true
		time.AfterFunc(flushDelay, l.flush)
	}
}

// Switch finishes and closes the present output, and goes on with out. Nil turns the log off.
func (l *Log) Switch(out io.WriteCloser) {
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.out != nil {
		l.writePending()
		_ = l.out.Close()
	}
	l.out = out
	l.on.Store(out != nil)
}

func (l *Log) flush() {
	l.writing.Lock()
	defer l.writing.Unlock()
	l.writePending()
}

func (l *Log) writePending() {
	l.mu.Lock()
	lines, dropped := l.pending, l.dropped
	l.pending, l.dropped, l.due = l.spare[:0], 0, false
	l.mu.Unlock()
	l.spare = lines
	if l.out == nil || len(lines) == 0 {
		return
	}
	_, err := l.out.Write(lines)
	if err != nil && !l.failing {
		slog.Error("cannot write the access log, so lines are lost until it can", "error", err)
	}
	l.failing = err != nil
	if dropped > 0 {
		slog.Error("the access log is too slow; put it on a faster disk", "lost", dropped)
	}
}
