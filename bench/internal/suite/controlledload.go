//go:build linux

package suite

import (
	"context"
	"net"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

// A controlledLoad is for a measured program that makes its own load. It asks
// the program over HTTP to run for a time, and gets a report as the answer.
type controlledLoad struct{}

func (controlledLoad) programs() []string          { return nil }
func (controlledLoad) open(r *rig) (driver, error) { return &controlledDriver{rig: r}, nil }

type controlledDriver struct {
	rig  *rig
	isUp bool
}

func (*controlledDriver) close() {}

// check has nothing to do once the program is up, since that checks its own work.
func (c *controlledDriver) check(ctx context.Context) (err error) {
	if !c.isUp {
		_, err = c.drive(ctx, 0)
		c.isUp = err == nil
	}
	return err
}

func (c *controlledDriver) drive(ctx context.Context, d time.Duration) (sample measure.Sample, err error) {
	err = converse(ctx, c.rig, port, func(conn net.Conn) error {
		report, err := getWithin(conn, "/"+d.String(), d+fetchTimeout)
		if err == nil {
			sample, err = parseSample(report)
		}
		return err
	})
	return sample, err
}
