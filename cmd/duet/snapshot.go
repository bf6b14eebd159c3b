package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/duet/duet/internal/operations/inspect"
	"github.com/duet/duet/vif/netd/operator"
)

// A snapshot is what `duet status` shows. Its JSON names are a promise.
type snapshot struct {
	Netd *operator.ServerStatus `json:"netd"` // nil if none is running
	Apps []program              `json:"apps"`

	netdErr error
}

// A program is one stack, as netd knows it, as it describes itself, or both.
type program struct {
	operator.AppStatus
	Stack *stackStatus `json:"stack,omitzero"`
	// Error says why a control socket gave no Stack.
	Error string `json:"error,omitzero"`
}

type stackStatus struct {
	ID     string         `json:"id"`
	Link   string         `json:"link"`
	Addrs  []netip.Prefix `json:"addrs"`
	Loops  int            `json:"loops"`
	Uptime float64        `json:"uptime_seconds"`
	inspect.Stats
	Rates *rates `json:"rates,omitzero"`
}

// rates are per second.
type rates struct {
	ReceivedFrames float64 `json:"received_frames"`
	ReceivedBytes  float64 `json:"received_bytes"`
	SentFrames     float64 `json:"sent_frames"`
	SentBytes      float64 `json:"sent_bytes"`
	Retransmits    float64 `json:"retransmits"`
	Drops          float64 `json:"drops"`
}

type sample struct {
	inspect.Target
	report inspect.Report
	err    error
	rates  *rates
}

// maxAsked bounds the stacks that are asked at once.
const maxAsked = 256

func sampleStacks(ctx context.Context, targets []inspect.Target) []sample {
	ctx, cancel := context.WithTimeout(ctx, reportLimit)
	defer cancel()
	samples := make([]sample, len(targets))
	var group errgroup.Group
	group.SetLimit(maxAsked)
	for i, target := range targets {
		group.Go(func() error {
			report, err := target.Report(ctx)
			samples[i] = sample{Target: target, report: report, err: err}
			return nil
		})
	}
	_ = group.Wait() // each sample has its own error
	return samples
}

// sampleRates asks those that answered again, after a while.
func sampleRates(ctx context.Context, samples []sample, interval time.Duration) {
	var again []inspect.Target
	var firsts []*sample
	for i, s := range samples {
		if s.err == nil {
			again, firsts = append(again, s.Target), append(firsts, &samples[i])
		}
	}
	if len(again) == 0 || interval == 0 {
		return
	}
	time.Sleep(interval)
	for i, second := range sampleStacks(ctx, again) {
		if second.err == nil {
			second.rates = ratesBetween(firsts[i].report, second.report)
		}
		*firsts[i] = second
	}
}

// ratesBetween goes by the program's clock, which knows when the figures were taken.
func ratesBetween(first, second inspect.Report) *rates {
	seconds := (second.Uptime - first.Uptime).Seconds()
	if seconds <= 0 {
		return nil
	}
	rate := func(from, to uint64) float64 { return math.Round(10*float64(to-min(from, to))/seconds) / 10 }
	a, b := first.Stats, second.Stats
	return &rates{
		rate(a.ReceivedFrames, b.ReceivedFrames), rate(a.ReceivedBytes, b.ReceivedBytes), rate(a.SentFrames, b.SentFrames), rate(a.SentBytes, b.SentBytes),
		rate(a.Retransmits, b.Retransmits), rate(sumOf(a.Drops), sumOf(b.Drops)),
	}
}

func sumOf(counts map[string]uint64) (sum uint64) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

func takeSnapshot(ctx context.Context, dir string, interval time.Duration) (snapshot, error) {
	var samples []sample
	var sampling sync.WaitGroup
	sampling.Go(func() {
		samples = sampleStacks(ctx, inspect.Find(dir))
		sampleRates(ctx, samples, interval)
	})
	limited, cancel := context.WithTimeout(ctx, reportLimit)
	defer cancel()
	status, err := operator.QueryStatus(limited, dir)
	sampling.Wait()

	s := snapshot{Apps: mergePrograms(status.Apps, samples), netdErr: err}
	if err == nil {
		s.Netd = &status.Netd
	} else if len(s.Apps) == 0 {
		return s, fmt.Errorf("no program was found, and %w", err)
	}
	return s, nil
}

func mergePrograms(tenants []operator.AppStatus, samples []sample) []program {
	programs := []program{}
	for _, app := range tenants {
		programs = append(programs, program{AppStatus: app})
	}
	for _, s := range samples {
		if errors.Is(s.err, inspect.ErrGone) {
			continue
		}
		i := slices.IndexFunc(programs[:len(tenants)], s.isTenant)
		if i < 0 {
			i, programs = len(programs), append(programs, program{AppStatus: s.asApp()})
		}
		if r := s.report; s.err == nil {
			programs[i].Stack = &stackStatus{s.ID, r.Link, r.Addrs, r.Loops, r.Uptime.Round(time.Millisecond).Seconds(), r.Stats, s.rates}
		} else {
			programs[i].Error = s.err.Error()
		}
	}
	slices.SortStableFunc(programs, func(a, b program) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.PID, b.PID)) })
	return programs
}

// isTenant reports whether netd's entry, not yet matched, is about this stack.
func (s sample) isTenant(p program) bool {
	if p.Stack != nil || p.Error != "" || p.PID != s.PID || p.UID != s.UID {
		return false
	}
	return s.err != nil || p.Name == s.report.Name && strings.HasPrefix(s.report.Link, "shared") &&
		slices.ContainsFunc(s.report.Addrs, func(own netip.Prefix) bool { return own.Addr() == p.Addr })
}

func (s sample) asApp() operator.AppStatus {
	app := operator.AppStatus{Name: s.report.Name, Mode: s.report.Mode, PID: s.PID, UID: s.UID, Ports: append([]string{}, s.report.Ports...), Drops: map[string]uint64{}}
	if s.err != nil {
		app.Name, app.Mode = s.Hint, "unknown"
	}
	app.Addrs = []netip.Addr{}
	for _, prefix := range s.report.Addrs {
		app.Addr, app.Addrs = cmp.Or(app.Addr, prefix.Addr()), append(app.Addrs, prefix.Addr())
	}
	return app
}
