//go:build linux

package suite

import (
	"cmp"
	"context"
	"encoding/json"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
)

// A probedLoad times the server's kernel socket at echoAddr during another load.
type probedLoad struct {
	load
	probe string
}

func (l probedLoad) programs() []string { return append(l.load.programs(), l.probe) }

func (l probedLoad) open(r *rig) (driver, error) {
	inner, err := l.load.open(r)
	return probedDriver{inner, l.probe, r}, err
}

// priority puts the probe ahead of the load generator, whose core it shares, or
// its own waits would count as the server's. Containers often forbid real time.
var priority = sync.OnceValue(func() []string {
	if exec.Command("chrt", "--fifo", "1", "true").Run() == nil {
		return []string{"chrt", "--fifo", "1"}
	}
	return []string{"nice", "-n", "-20"}
})

type probedDriver struct {
	driver
	probe string
	rig   *rig
}

func (p probedDriver) drive(ctx context.Context, d time.Duration) (measure.Sample, error) {
	probe := process.Command{Args: slices.Concat(priority(), []string{p.probe, "--echo", echoAddr, "--duration", d.String()})}
	var (
		probing  sync.WaitGroup
		output   string
		probeErr error
	)
	probing.Go(func() { output, probeErr = probe.Run(ctx, p.rig.server, loadCore) })
	sample, err := p.driver.drive(ctx, d)
	probing.Wait()
	if err := cmp.Or(err, probeErr); err != nil {
		return sample, err
	}
	err = json.Unmarshal([]byte(output), &sample.Probe)
	return sample, err
}
