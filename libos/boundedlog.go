package libos

import (
	"context"
	"log/slog"
	"time"
)

// logTimeout is how long a boundedHandler waits for a record to be written.
const logTimeout = time.Second

// A boundedHandler passes records to the default logger, but does not wait for that without limit. Where package net runs
// on the default stack, a logger that dials may be waiting for the stack to open, and may even be what is opening it.
type boundedHandler struct {
	derive func() slog.Handler // adds attributes and groups; it may be nil
}

func (h boundedHandler) target() slog.Handler {
	if h.derive == nil {
		return slog.Default().Handler()
	}
	return h.derive()
}

func (h boundedHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return slog.Default().Enabled(ctx, level)
}

func (h boundedHandler) Handle(ctx context.Context, record slog.Record) error {
	record = record.Clone()
	done := make(chan error, 1)
	go func() { done <- h.target().Handle(ctx, record) }()
	select {
	case err := <-done:
		return err
	case <-time.After(logTimeout):
		return nil
	}
}

func (h boundedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return boundedHandler{func() slog.Handler { return h.target().WithAttrs(attrs) }}
}

func (h boundedHandler) WithGroup(name string) slog.Handler {
	return boundedHandler{func() slog.Handler { return h.target().WithGroup(name) }}
}
