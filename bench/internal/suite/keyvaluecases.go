//go:build linux

package suite

import (
	"fmt"
	"slices"
	"time"

	"github.com/duet/duet/bench/internal/keyvalue"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
)

const keyCount = 100_000

var (
	// The LibrettOS paper has 1 to 20 connections for its pipelines.
	gets          = keyvalue.Workload{Protocol: keyvalue.RESP, Gets: 1, Keys: keyCount, Connections: 50, Pipeline: 1}
	sets          = keyvalue.Workload{Protocol: keyvalue.RESP, Sets: 1, Keys: keyCount, Connections: 50, Pipeline: 1}
	pipelinedGets = keyvalue.Workload{Protocol: keyvalue.RESP, Gets: 1, Keys: keyCount, Connections: 10, Pipeline: 1000}
	pipelinedSets = keyvalue.Workload{Protocol: keyvalue.RESP, Sets: 1, Keys: keyCount, Connections: 10, Pipeline: 1000}
	memcacheMix   = keyvalue.Workload{Protocol: keyvalue.Memcache, Sets: 1, Gets: 10, Keys: keyCount, Connections: 50, Pipeline: 1}
)

func (w *Workspace) keyValueCases() []Case {
	redis, valkey := w.redisPeer("redis"), w.redisPeer("valkey")
	return []Case{
		w.keyValueCase("redis-get", "GET", gets, 1.3, redis, valkey),
		w.keyValueCase("redis-set", "SET", sets, 1.3, redis, valkey),
		w.keyValueCase("redis-get-1000", "GET x1000", pipelinedGets, 1.5, redis, valkey),
		w.keyValueCase("redis-set-1000", "SET x1000", pipelinedSets, 1.5, redis, valkey),
		w.keyValueCase("memcache", "memcached 1:10", memcacheMix, 1.3, peer("memcached", kernelRig, memcached)),
		{
			Rules: report.Rules{
				Name: "memory", Title: "kv, the whole process with a million keys of 17 B and values of 128 B",
				Main: measure.Memory, Targets: []report.Target{directTarget(measure.Memory, 1)},
			},
			load:        keyValueLoad{Workload: keyvalue.Workload{Protocol: keyvalue.RESP, Keys: 1_000_000}},
			pace:        pace{rounds: 1, turn: 2 * time.Second, fixed: true},
			Contestants: append(direct(w.kv()), reported(valkey), redis),
		},
		w.manyKeysCase(),
	}
}

// manyKeysCase shows what the size of the store, and so the garbage collector, does to latency.
func (w *Workspace) manyKeysCase() Case {
	few := keyvalue.Workload{Protocol: keyvalue.RESP, Sets: 1, Gets: 10, Keys: 10_000, Connections: 50, Pipeline: 1}
	if !w.hasMemtier {
		few.Sets = 0 // redis-benchmark cannot mix them
	}
	many := few
	many.Keys = 10_000_000
	server := w.kv()
	return Case{
		Rules: report.Rules{
			Name: "many-keys", Title: "veth, kv on xdp: with ten million keys against ten thousand, 128 B, 50 connections",
			Main: measure.P99, Others: []*measure.Metric{measure.P50, measure.Rate, measure.RatePerCPU},
		},
		load: w.keyValueLoad(few),
		pace: pace{rounds: 12, turn: time.Second, fixed: true}, // which also allows for the filling
		Contestants: []Contestant{
			{Name: "10m", newRig: xdpRig, servers: []process.Command{server}, load: w.keyValueLoad(many)},
			peer("10k", xdpRig, server),
		},
	}
}

func (w *Workspace) keyValueCase(name, label string, workload keyvalue.Workload, timesPeer float64, peers ...Contestant) Case {
	load := w.keyValueLoad(workload)
	rules := serverRules(name, "veth, kv, "+load.title(label), directTarget(measure.Rate, timesPeer))
	rules.Place = report.Place{Sweep: report.KeyValueSweep, Label: label}
	rules.Notes = load.notes()
	return Case{Rules: rules, load: load, Contestants: append(w.everyMode(w.kv()), peers...)}
}

// durableCases have every reply wait for the disk.
func (w *Workspace) durableCases() []Case {
	load := w.keyValueLoad(sets)
	rules := serverRules("kv-sync", "veth, kv --sync always against appendfsync always, "+load.title("SET"), directTarget(measure.Rate, 1))
	rules.Targets[0].PerCPUIfLoadIsFull = false
	rules.Notes = append(load.notes(), w.disk.note(),
		"Redis appends through the page cache and the kernel's ext4, and never rewrites its log here; kv writes to a volume in an image file, past the page cache")
	appending := func(name string) Contestant {
		c := w.redisPeer(name, "--dir", w.disk.path(name), "--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-percentage", "0")
		c.prepare = func() error { return w.disk.makeFolder(name) }
		return c
	}
	kv := w.onVolumes(func(url string) process.Command { return w.kv("--disk", url, "--sync", "always") })
	return []Case{{Rules: rules, load: load, Contestants: append(kv, reported(appending("valkey")), appending("redis"))}}
}

func (w *Workspace) kv(args ...string) process.Command {
	return w.program("kv", slices.Concat([]string{"--resp", fmt.Sprint(":", respPort), "--memcache", fmt.Sprint(":", memcachePort)}, args)...)
}

// redisPeer has one thread, and stores nothing unless args say so.
func (w *Workspace) redisPeer(name string, args ...string) Contestant {
	return peer(name, kernelRig, process.Command{Args: slices.Concat([]string{
		name + "-server", "--port", fmt.Sprint(respPort), "--protected-mode", "no", "--loglevel", "warning",
		"--io-threads", "1", "--dir", w.scratch, "--save", "", "--appendonly", "no",
	}, args)})
}

// memcached stays root, as a change of user would cancel the signal that ends it with us.
var memcached = process.Command{Args: []string{"memcached", "--port", fmt.Sprint(memcachePort), "--threads", "1", "--memory-limit", "1024", "--user", "root"}}
