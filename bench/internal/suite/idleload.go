//go:build linux

package suite

import (
	"context"
	"net"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

// An idleLoad holds connections open and sends nothing.
type idleLoad struct {
	page        page
	connections int
}

func (idleLoad) programs() []string            { return nil }
func (l idleLoad) open(r *rig) (driver, error) { return &idleDriver{idleLoad: l, rig: r}, nil }

type idleDriver struct {
	idleLoad
	rig   *rig
	conns []net.Conn
}

// check opens the connections, and shows afterwards that they lasted.
func (i *idleDriver) check(ctx context.Context) error {
	for len(i.conns) < i.connections {
		c, err := dial(ctx, i.rig, port)
		if err != nil {
			return err
		}
		i.conns = append(i.conns, c)
	}
	for _, c := range i.conns {
		if err := i.page.fetch(c); err != nil {
			return err
		}
	}
	return nil
}

func (i *idleDriver) drive(ctx context.Context, d time.Duration) (measure.Sample, error) {
	return measure.Sample{}, sleep(ctx, d)
}

func (i *idleDriver) close() {
	for _, c := range i.conns {
		_ = c.Close()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
