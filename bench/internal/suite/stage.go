//go:build linux

package suite

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/duet/duet/bench/internal/cpu"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
)

const (
	startTimeout = 15 * time.Second
	startRetry   = 20 * time.Millisecond
	// overtime is how much longer than asked a load generator may take.
	overtime = 15 * time.Second
)

// A stage is one contestant, running on a rig of its own.
type stage struct {
	rig     *rig
	cores   cpu.Cores
	servers []*process.Process
	driver  driver
}

// newStage returns once the contestant gives the right answer.
func newStage(ctx context.Context, c Case, contestant Contestant, wrap string) (*stage, error) {
	r, err := contestant.newRig()
	if err != nil {
		return nil, err
	}
	s := &stage{rig: r, cores: c.serverCores}
	if s.cores == nil {
		s.cores = serverCore
	}
	if err := s.start(ctx, c, contestant, wrap); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *stage) start(ctx context.Context, c Case, contestant Contestant, wrap string) error {
	wrapper := strings.Fields(strings.ReplaceAll(wrap, "{name}", c.Name+"-"+contestant.Name))
	for _, command := range contestant.servers {
		command.Args, command.Env = slices.Concat(wrapper, command.Args), slices.Concat(s.rig.env, command.Env)
		command.Files = s.rig.files
		server, err := command.Start(s.rig.server, s.cores)
		if err != nil {
			return err
		}
		s.servers = append(s.servers, server)
	}
	d, err := c.loadFor(contestant).open(s.rig)
	if err != nil {
		return err
	}
	s.driver = d
	return s.awaitAnswer(ctx)
}

func (s *stage) awaitAnswer(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var failure error
	for {
		err := s.driver.check(ctx)
		if ended := s.ended(); ended != nil || err == nil {
			return ended
		}
		if failure == nil || ctx.Err() == nil { // the deadline's own error tells less
			failure = err
		}
		if sleep(ctx, startRetry) != nil {
			return fmt.Errorf("no right answer in %v: %w", startTimeout, failure)
		}
	}
}

// ended reports a server that is no longer running.
func (s *stage) ended() error {
	for _, server := range s.servers {
		if err := server.Ended(); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) groups() (ids []int) {
	for _, server := range s.servers {
		ids = append(ids, server.ID())
	}
	return ids
}

// A reading is the CPU counters at one moment.
type reading struct {
	at     time.Time
	server time.Duration
	cores  cpu.Times
}

func (s *stage) read() (r reading, err error) {
	if r.server, err = cpu.GroupTime(s.groups()...); err == nil {
		r.cores, err = cpu.ReadTimes()
	}
	r.at = time.Now()
	return r, err
}

// sample loads the server for d.
func (s *stage) sample(ctx context.Context, d time.Duration) (measure.Sample, error) {
	ctx, cancel := context.WithTimeout(ctx, d+overtime)
	defer cancel()
	before, err := s.read()
	if err != nil {
		return measure.Sample{}, err
	}
	sample, err := s.driver.drive(ctx, d)
	if err != nil {
		return sample, err
	}
	after, err := s.read()
	sample.Usage = measure.Usage{
		Elapsed:     after.at.Sub(before.at),
		ServerCPU:   after.server - before.server,
		ServerCores: s.cores.Load(before.cores, after.cores),
		LoadCores:   loadCore.Load(before.cores, after.cores),
	}
	return sample, err
}

func (s *stage) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, overtime)
	defer cancel()
	return s.driver.check(ctx)
}

func (s *stage) close() {
	if s.driver != nil {
		s.driver.close()
	}
	for _, server := range slices.Backward(s.servers) {
		server.Stop()
	}
	s.rig.close()
}
