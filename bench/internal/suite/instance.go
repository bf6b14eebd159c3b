//go:build linux

package suite

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/duet/duet/bench/internal/cpu"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
)

const (
	startTimeout = 30 * time.Second
	startRetry   = 20 * time.Millisecond
	// overtime is how much longer than asked a load generator may take.
	overtime = 15 * time.Second
	// fixedOvertime allows for a slow disk.
	fixedOvertime = 3 * time.Minute
)

// An instance is one contestant, running on a rig of its own.
type instance struct {
	rig   *rig
	cores cpu.Cores
	// servers include netd, which may be nil.
	servers []*process.Process
	netd    *process.Process
	// backends are on the client's side.
	backends []*process.Process
	driver   driver
	// overtime is how much longer than asked a turn or a check may take.
	overtime time.Duration
}

// newInstance returns once the contestant gives the right answer.
func newInstance(ctx context.Context, c Case, contestant Contestant, wrap string) (*instance, error) {
	r, err := contestant.newRig()
	if err != nil {
		return nil, err
	}
	s := &instance{rig: r, cores: c.serverCores, overtime: overtime}
	if c.pace.fixed {
		s.overtime = fixedOvertime
	}
	if s.cores == nil {
		s.cores = serverCore
	}
	if err := s.start(ctx, c, contestant, wrap); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *instance) start(ctx context.Context, c Case, contestant Contestant, wrap string) (err error) {
	s.rig.dir, err = os.MkdirTemp("", "duet-bench-")
	if err != nil {
		return err
	}
	if c.tune != nil {
		if err := c.tune(s.rig); err != nil {
			return err
		}
	}
	if contestant.prepare != nil {
		if err := contestant.prepare(); err != nil {
			return err
		}
	}
	for _, command := range c.backends {
		backend, err := withEnv(command, "DUET_DIR="+s.rig.dir).Start(s.rig.client, loadCore)
		if err != nil {
			return err
		}
		s.backends = append(s.backends, backend)
	}
	wrapper := func(suffix string) []string {
		return strings.Fields(strings.ReplaceAll(wrap, "{name}", c.Name+"-"+contestant.Name+suffix))
	}
	if contestant.netd != nil {
		if err := contestant.netd.start(ctx, s, wrapper("-netd")); err != nil {
			return err
		}
	}
	for _, command := range contestant.servers {
		if _, err := s.launch(command, wrapper("")); err != nil {
			return err
		}
	}
	d, err := c.loadFor(contestant).open(s.rig)
	if err != nil {
		return err
	}
	s.driver = d
	if err := s.await(ctx, "no right answer", d.check); err != nil || contestant.netd == nil {
		return err
	}
	return contestant.netd.place(ctx, s)
}

func (s *instance) launch(command process.Command, wrapper []string) (*process.Process, error) {
	command.Args = slices.Concat(wrapper, command.Args)
	command.Env = slices.Concat(s.rig.env(), []string{"DUET_DIR=" + s.rig.dir}, command.Env)
	command.Files = s.rig.files
	server, err := command.Start(s.rig.server, s.cores)
	if err == nil {
		s.servers = append(s.servers, server)
	}
	return server, err
}

// await repeats try until it succeeds, a server ends, or the time is up.
func (s *instance) await(ctx context.Context, complaint string, try func(context.Context) error) error {
	limit := max(startTimeout, s.overtime)
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var failure error
	for {
		err := try(ctx)
		if ended := s.ended(); ended != nil || err == nil {
			return ended
		}
		if failure == nil || ctx.Err() == nil { // the deadline's own error tells less
			failure = err
		}
		if sleep(ctx, startRetry) != nil {
			return fmt.Errorf("%s in %v: %w", complaint, limit, failure)
		}
	}
}

// processes are in the order in which they were started.
func (s *instance) processes() []*process.Process { return slices.Concat(s.backends, s.servers) }

// ended reports a server that is no longer running.
func (s *instance) ended() error {
	for _, server := range s.processes() {
		if err := server.Ended(); err != nil {
			return err
		}
	}
	return nil
}

// signal reaches every process of the contestant.
func (s *instance) signal(signal syscall.Signal) {
	for _, server := range s.processes() {
		server.Signal(signal)
	}
	if d, ok := s.driver.(residentDriver); ok {
		d.signal(signal)
	}
}

func (s *instance) groups() (ids []int) {
	for _, server := range s.servers {
		ids = append(ids, server.ID())
	}
	return ids
}

// A reading is the CPU counters at one moment.
type reading struct {
	at           time.Time
	server, netd time.Duration
	cores        cpu.Times
}

func (s *instance) read() (r reading, err error) {
	r.server, err = cpu.GroupTime(s.groups()...)
	if err == nil && s.netd != nil {
		r.netd, err = cpu.GroupTime(s.netd.ID())
	}
	if err == nil {
		r.cores, err = cpu.ReadTimes()
	}
	r.at = time.Now()
	return r, err
}

// sample loads the server for d.
func (s *instance) sample(ctx context.Context, d time.Duration) (measure.Sample, error) {
	ctx, cancel := context.WithTimeout(ctx, d+s.overtime)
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
	if err != nil {
		return sample, err
	}
	memory, err := cpu.GroupMemory(s.groups()...)
	sample.Usage = measure.Usage{
		Elapsed:      after.at.Sub(before.at),
		ServerCPU:    after.server - before.server + sample.Usage.ServerCPU,
		ServerMemory: memory + sample.Usage.ServerMemory,
		NetdCPU:      after.netd - before.netd,
		ServerCores:  s.cores.Load(before.cores, after.cores),
		ServerUnused: s.cores.Unused(before.cores, after.cores),
		LoadCores:    loadCore.Load(before.cores, after.cores),
	}
	return sample, err
}

func (s *instance) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, s.overtime)
	defer cancel()
	return s.driver.check(ctx)
}

func (s *instance) close() {
	if s.driver != nil {
		s.driver.close()
	}
	for _, server := range slices.Backward(s.processes()) {
		server.Stop()
	}
	s.rig.close()
	_ = os.RemoveAll(s.rig.dir)
}
