package testpair

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
)

// A Log keeps the lines of a logger. The zero value is ready, and any goroutine may use it.
type Log struct {
	mu    sync.Mutex
	lines []string
}

// Logger returns a logger that writes to l.
func (l *Log) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// Write takes one line.
func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(p))
	return len(p), nil
}

// With returns the lines that contain text.
func (l *Log) With(text string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.lines), func(line string) bool { return !strings.Contains(line, text) })
}

// Warnings returns the lines of that level.
func (l *Log) Warnings() []string { return l.With("level=WARN") }
