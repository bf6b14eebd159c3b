//go:build linux

package suite

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/report"
)

// Options say how to run a case.
type Options struct {
	Rounds   int           `json:"rounds"`
	Warmup   time.Duration `json:"warmup_ns"`
	Duration time.Duration `json:"duration_ns"`
	// Wrap is put before each server's command line, with {name} replaced by CASE-CONTESTANT.
	Wrap string `json:"wrap,omitempty"`
	// Progress gets a line for each round.
	Progress *log.Logger `json:"-"`
}

// Run alternates the contestants. A round that fails is part of the result,
// and the only error is the end of ctx.
func (c Case) Run(ctx context.Context, o Options) (report.Case, error) {
	results := make([]report.Rounds, len(c.Contestants))
	for round := range o.Rounds {
		for turn := range c.Contestants {
			i := (turn + round) % len(c.Contestants) // so that none is always first
			contestant, result := c.Contestants[i], &results[i]
			result.Name, result.IsPeer = contestant.Name, contestant.isPeer
			sample, err := c.round(ctx, contestant, o)
			switch {
			case ctx.Err() != nil:
				return report.Case{}, context.Cause(ctx)
			case err != nil:
				result.Errors = append(result.Errors, err.Error())
				o.Progress.Printf("%s %s round %d: %v", c.Name, contestant.Name, round+1, err)
			default:
				result.Samples = append(result.Samples, sample)
				o.Progress.Printf("%s %s round %d: %s %s", c.Name, contestant.Name, round+1, c.Main.Name, c.Main.Format(c.Main.Of(sample)))
			}
		}
	}
	return report.Judge(c.Rules, results), nil
}

func (c Case) round(ctx context.Context, contestant Contestant, o Options) (measure.Sample, error) {
	s, err := newStage(ctx, c, contestant, o.Wrap)
	if err != nil {
		return measure.Sample{}, err
	}
	defer s.close()
	sample, err := warmAndSample(ctx, s, o)
	return sample, cmp.Or(s.ended(), err) // a crash explains the rest
}

func warmAndSample(ctx context.Context, s *stage, o Options) (sample measure.Sample, err error) {
	var warmup measure.Sample
	if o.Warmup > 0 {
		if warmup, err = s.sample(ctx, o.Warmup); err != nil {
			return sample, fmt.Errorf("in the warm-up: %w", err)
		}
	}
	if sample, err = s.sample(ctx, o.Duration); err != nil {
		return sample, err
	}
	sample.Traffic.Failures += warmup.Traffic.Failures
	if err := s.check(ctx); err != nil {
		return sample, fmt.Errorf("after the round: %w", err)
	}
	return sample, nil
}
