//go:build !linux

package standby

import (
	"errors"
	"log/slog"

	"github.com/duet/duet/internal/system/unixmsg"
)

// No direct link opens on other systems.
type child struct {
	conn   *unixmsg.Conn[order, report]
	exited chan struct{}
}

func (*Finisher) startChild() (*child, error) { return nil, errors.ErrUnsupported }

func (*child) stop()   {}
func (*child) hangUp() {}

// WarnOfSupervisor does nothing.
func WarnOfSupervisor(*slog.Logger) {}
