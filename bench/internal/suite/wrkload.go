//go:build linux

package suite

import (
	"context"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/wrk"
)

// wrkLag is how long wrk runs on after an interrupt, on average.
const wrkLag = 50 * time.Millisecond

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
	// wrk counts in whole seconds, so it is asked for more and interrupted.
	p, err := process.Command{Args: wrk.Command(w.page.url(w.rig), w.connections, d+overtime)}.Start(w.rig.client, loadCore)
	if err != nil {
		return measure.Sample{}, err
	}
	for !hasWorker(p) && p.Ended() == nil && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	if p.Ended() == nil && sleep(ctx, max(d-wrkLag, wrkLag)) == nil {
		p.Signal(syscall.SIGINT)
	}
	output, err := p.Wait(ctx)
	if err != nil {
		return measure.Sample{}, err
	}
	traffic, err := wrk.Parse(output)
	return measure.Sample{Traffic: traffic}, err
}

// hasWorker reports whether wrk has begun. Before that, an interrupt would kill it.
func hasWorker(wrk *process.Process) bool {
	threads, err := procfs.AllThreads(wrk.ID())
	return err == nil && len(threads) > 1
}
