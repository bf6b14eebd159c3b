//go:build !linux

package standby

import (
	"errors"

	"github.com/duet/duet/internal/system/unixmsg"
)

// No direct link opens on other systems.
type child struct {
	Conn   *unixmsg.Conn[order, report]
	Exited chan struct{}
}

func (*Finisher) startChild() (*child, error) { return nil, errors.ErrUnsupported }

func (*child) Stop()   {}
func (*child) HangUp() {}
