//go:build linux

package suite

import (
	"context"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/wrk"
)

// A wrkLoad requests a page as fast as it is answered, on kernel sockets.
type wrkLoad struct {
	page        page
	connections int
}

func (wrkLoad) programs() []string            { return []string{"wrk"} }
func (l wrkLoad) open(r *rig) (driver, error) { return wrkDriver{l, r}, nil }

type wrkDriver struct {
	wrkLoad
	rig *rig
}

func (w wrkDriver) check(ctx context.Context) error { return w.page.check(ctx, w.rig) }
func (wrkDriver) close()                            {}

func (w wrkDriver) drive(ctx context.Context, d time.Duration) (measure.Sample, error) {
	output, err := process.Command{Args: wrk.Command(w.page.url(w.rig), w.connections, d)}.Run(ctx, w.rig.client, loadCore)
	if err != nil {
		return measure.Sample{}, err
	}
	traffic, err := wrk.Parse(output)
	return measure.Sample{Traffic: traffic}, err
}
