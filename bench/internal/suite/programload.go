//go:build linux

package suite

import (
	"context"
	"encoding/json"
	"time"

	"github.com/duet/duet/bench/internal/cpu"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
)

// A programLoad runs a program for each turn, which checks its own work and prints a report.
type programLoad struct {
	command func(r *rig, d time.Duration) []string
	parse   func(output string) (measure.Sample, error)
	// served says that a server must come up first.
	served bool
	// cores is loadCore if nil.
	cores cpu.Cores
}

// parseSample reads the report of a program of ours.
func parseSample(output string) (sample measure.Sample, err error) {
	err = json.Unmarshal([]byte(output), &sample)
	return sample, err
}

func (l programLoad) programs() []string          { return l.command(&rig{}, 0)[:1] }
func (l programLoad) open(r *rig) (driver, error) { return &programDriver{l, r, !l.served}, nil }

type programDriver struct {
	programLoad
	rig  *rig
	isUp bool
}

func (*programDriver) close() {}

func (p *programDriver) check(ctx context.Context) (err error) {
	if !p.isUp {
		_, err = p.drive(ctx, 0)
		p.isUp = err == nil
	}
	return err
}

func (p *programDriver) drive(ctx context.Context, d time.Duration) (measure.Sample, error) {
	cores := p.cores
	if cores == nil {
		cores = loadCore
	}
	output, err := process.Command{Args: p.command(p.rig, d)}.Run(ctx, p.rig.client, cores)
	if err != nil {
		return measure.Sample{}, err
	}
	return p.parse(output)
}
