//go:build !linux

package launch

import "log/slog"

// WarnOfSupervisor does nothing, because finishers run only on Linux.
func WarnOfSupervisor(*slog.Logger) {}
