//go:build linux

package suite

import (
	"context"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/wrk"
)

// wrkLag is how long wrk runs on after an interrupt, on average.
const wrkLag = 50 * time.Millisecond

// A wrkLoad requests a page as fast as it is answered, on kernel sockets.
type wrkLoad struct {
	page        page
	connections int
	headers     []string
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
	command := wrk.Command(w.page.url(w.rig), w.connections, d+overtime, w.headers...)
	output, _, err := generateFor(ctx, w.rig, command, max(d-wrkLag, wrkLag))
	if err != nil {
		return measure.Sample{}, err
	}
	traffic, err := wrk.Parse(output)
	traffic.Bytes = traffic.Requests * int64(len(w.page.body))
	return measure.Sample{Traffic: traffic}, err
}
