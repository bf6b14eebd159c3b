//go:build linux

package suite

import (
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/duet/duet/bench/internal/keyvalue"
	"github.com/duet/duet/bench/internal/measure"
)

const (
	respPort     = 6379
	memcachePort = 11211

	memtier        = "memtier_benchmark"
	redisBenchmark = "redis-benchmark"
	memcaslap      = "memcaslap"
)

// A keyValueLoad fills a server, and then has a generator run a workload on it.
type keyValueLoad struct {
	keyvalue.Workload
	// generator is empty if the server is only to hold the keys.
	generator string
	// file is for the generator's report or settings.
	file string
}

func (w *Workspace) keyValueLoad(workload keyvalue.Workload) keyValueLoad {
	generator := redisBenchmark
	if w.hasMemtier {
		generator = memtier
	} else if workload.Protocol == keyvalue.Memcache {
		generator = memcaslap
	}
	return keyValueLoad{workload, generator, w.scratchPath(generator)}
}

func (l keyValueLoad) title(commands string) string {
	return fmt.Sprintf("%s, %d B, %d connections, %s", commands, keyvalue.ValueSize, l.Connections, l.generator)
}

func (l keyValueLoad) notes() []string {
	if l.generator == memtier {
		return nil
	}
	return []string{fmt.Sprintf("%s is not on PATH, so %s made the load", memtier, l.generator)}
}

func (l keyValueLoad) programs() []string {
	if l.generator == "" {
		return nil
	}
	return []string{l.generator}
}

func (l keyValueLoad) open(r *rig) (driver, error) {
	const cautiousRate = 20_000
	d := &keyValueDriver{keyValueLoad: l, rig: r, port: respPort, rate: cautiousRate}
	if l.Protocol == keyvalue.Memcache {
		d.port = memcachePort
	}
	if l.generator == memcaslap {
		return d, os.WriteFile(l.file, l.MemcaslapConfig(), 0o644)
	}
	return d, nil
}

type keyValueDriver struct {
	keyValueLoad
	rig    *rig
	port   uint16
	filled bool
	// rate is the last turn's, which sizes the next for a generator that counts requests and not time.
	rate float64
}

func (*keyValueDriver) close() {}

func (k *keyValueDriver) check(ctx context.Context) error {
	return converse(ctx, k.rig, k.port, func(c net.Conn) error {
		if !k.filled {
			if err := k.Fill(c); err != nil {
				return err
			}
			k.filled = true
		}
		return k.Check(c)
	})
}

func (k *keyValueDriver) drive(ctx context.Context, d time.Duration) (sample measure.Sample, err error) {
	var output string
	// Whole pipelines, as redis-benchmark sends no part of one.
	requests := int64(max(int(k.rate*d.Seconds())/max(k.Pipeline, 1), 4*k.Connections) * k.Pipeline)
	switch k.generator {
	case memtier:
		sample.Traffic, err = k.runMemtier(ctx, d)
	case redisBenchmark:
		if output, err = generate(ctx, k.rig, k.RedisBenchmark(k.rig.at(k.port), requests)); err == nil {
			sample.Traffic, err = keyvalue.ParseRedisBenchmark(output, requests)
		}
	case memcaslap:
		if output, err = generateHeld(ctx, k.rig, k.Memcaslap(k.rig.at(k.port), requests, k.file)); err == nil {
			sample.Traffic, err = keyvalue.ParseMemcaslap(output)
		}
	default:
		err = sleep(ctx, d)
	}
	k.rate = measure.Rate.Of(sample)
	return sample, err
}

func (k *keyValueDriver) runMemtier(ctx context.Context, d time.Duration) (measure.Traffic, error) {
	var (
		output string
		ran    = d
		err    error
	)
	if command := k.Memtier(k.rig.at(k.port), d, k.file); d%time.Second == 0 {
		output, err = generate(ctx, k.rig, command)
	} else if output, ran, err = generateFor(ctx, k.rig, command, d); err != nil {
		err = fmt.Errorf("%w; if this release does not report when interrupted, use --duration 1s --warmup 1s", err)
	}
	if err != nil {
		return measure.Traffic{}, err
	}
	report, err := os.ReadFile(k.file)
	if err != nil {
		return measure.Traffic{}, err
	}
	return keyvalue.ParseMemtier(report, output, ran)
}
