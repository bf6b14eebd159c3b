package main

import (
	"fmt"
	"log/slog"
)

// A gnetLogger passes on gnet's errors and drops its other messages. gnet logs only with DUET_LINK=kernel.
type gnetLogger struct{}

func (gnetLogger) Debugf(string, ...any) {}
func (gnetLogger) Infof(string, ...any)  {}
func (gnetLogger) Warnf(string, ...any)  {}

func (gnetLogger) Errorf(format string, args ...any)   { slog.Error(fmt.Sprintf(format, args...)) }
func (l gnetLogger) Fatalf(format string, args ...any) { l.Errorf(format, args...) }
