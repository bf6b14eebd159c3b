//go:build linux

package suite

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"sync"
	"syscall"
	"time"

	"github.com/duet/duet/bench/internal/report"
)

// Options say how to run a case.
type Options struct {
	// Rounds and Duration, that of a turn, are the case's own if zero.
	Rounds   int           `json:"rounds,omitempty"`
	Duration time.Duration `json:"duration_ns,omitempty"`
	Warmup   time.Duration `json:"warmup_ns"`
	// Wrap is put before each server's command line, with {name} replaced by CASE-CONTESTANT.
	Wrap string `json:"wrap,omitempty"`
	// Progress gets a line for each turn.
	Progress *log.Logger `json:"-"`
}

// A pace is how many turns each contestant takes, and how long they are.
type pace struct {
	rounds int
	turn   time.Duration
	// fixed says that a turn is a set amount of work, and its length a guess. It has no warm-up.
	fixed bool
}

var (
	// shortTurns has short turns, so that a machine's speed seldom changes within a round.
	shortTurns = pace{rounds: 20, turn: 300 * time.Millisecond}
	// fewRounds suits cases that have no target. With under six rounds there is no interval.
	fewRounds = pace{rounds: 6, turn: 400 * time.Millisecond}
	// manyRounds resolves a difference of a few percent.
	manyRounds = pace{rounds: 100, turn: 300 * time.Millisecond}
	// longTurns gives a p99 enough requests at a thousand a second.
	longTurns  = pace{rounds: 3, turn: 2 * time.Second}
	idleRounds = pace{rounds: 2, turn: 2 * time.Second}
)

const (
	// resumeTime lets a contestant catch up on its timers before a turn.
	resumeTime = 20 * time.Millisecond
	// startAndStop is about what it takes to start and stop a contestant.
	startAndStop = 200 * time.Millisecond
)

func (c Case) paceFor(o Options) pace {
	p := cmp.Or(c.pace, shortTurns)
	p.rounds = cmp.Or(o.Rounds, p.rounds)
	if !p.fixed {
		p.turn = cmp.Or(o.Duration, p.turn)
	}
	return p
}

func (p pace) warmup(o Options) time.Duration {
	if p.fixed {
		return 0
	}
	return min(o.Warmup, p.turn)
}

// Length is roughly how long Run takes.
func (c Case) Length(o Options) time.Duration {
	p := c.paceFor(o)
	return time.Duration(len(c.Contestants)) * (startAndStop + p.warmup(o) + time.Duration(p.rounds)*(resumeTime+p.turn))
}

// A participant is a contestant in a run. It has no instance once it has dropped out.
type participant struct {
	report.Rounds
	instance *instance
}

// Run alternates the contestants. One that fails drops out, which is part of
// the result, and the only error is the end of ctx.
func (c Case) Run(ctx context.Context, o Options) (report.Case, error) {
	participants := make([]participant, len(c.Contestants))
	defer stopAll(participants)
	p := c.paceFor(o)
	for i, contestant := range c.Contestants {
		e := &participants[i]
		e.Name, e.IsPeer = contestant.Name, contestant.isPeer
		var err error
		e.instance, err = newInstance(ctx, c, contestant, o.Wrap)
		if err == nil {
			err = e.warmUp(ctx, p.warmup(o))
		}
		e.freeze(err)
		if ctx.Err() != nil {
			return report.Case{}, context.Cause(ctx)
		}
	}
	for round := range p.rounds {
		for turn := range participants {
			e := &participants[(turn+round)%len(participants)] // so that none is always first
			if e.instance == nil {
				continue
			}
			e.freeze(e.takeTurn(ctx, p.turn))
			if ctx.Err() != nil {
				return report.Case{}, context.Cause(ctx)
			}
			if len(e.Samples) > round {
				o.Progress.Printf("%s %s round %d: %s %s", c.Name, e.Name, round+1, c.Main.Name, c.Main.Format(c.Main.Of(e.Samples[round])))
			}
		}
	}
	var results []report.Rounds
	for _, e := range participants {
		results = append(results, e.Rounds)
	}
	return report.Judge(c.Rules, results), nil
}

func (e *participant) warmUp(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil
	}
	sample, err := e.instance.sample(ctx, d)
	if failures := sample.Traffic.Failures + sample.Probe.Failures; err == nil && failures > 0 {
		err = fmt.Errorf("%d requests failed", failures)
	}
	if err == nil {
		err = e.instance.check(ctx)
	}
	if err != nil {
		return fmt.Errorf("in the warm-up: %w", err)
	}
	return nil
}

func (e *participant) takeTurn(ctx context.Context, d time.Duration) error {
	e.instance.signal(syscall.SIGCONT)
	time.Sleep(resumeTime)
	sample, err := e.instance.sample(ctx, d)
	if err == nil {
		err = e.instance.check(ctx)
	}
	if err != nil {
		return fmt.Errorf("in round %d: %w", len(e.Samples)+1, err)
	}
	e.Samples = append(e.Samples, sample)
	return nil
}

// freeze pauses the contestant, so that its polling and timers cost the others
// nothing. After an error it drops out.
func (e *participant) freeze(err error) {
	if e.instance != nil {
		err = cmp.Or(e.instance.ended(), err) // a crash explains the rest
	}
	if err != nil {
		e.Errors = append(e.Errors, err.Error())
		e.stop()
		return
	}
	e.instance.signal(syscall.SIGSTOP)
}

// stopAll overlaps the waits for servers to end and devices to go.
func stopAll(participants []participant) {
	var leaving sync.WaitGroup
	for i := range participants {
		leaving.Go(participants[i].stop)
	}
	leaving.Wait()
}

func (e *participant) stop() {
	if e.instance != nil {
		e.instance.signal(syscall.SIGCONT)
		e.instance.close()
		e.instance = nil
	}
}
