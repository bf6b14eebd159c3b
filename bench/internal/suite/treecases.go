//go:build linux

package suite

import (
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/report"
)

// treeCases copy Go's source tree to a volume and back.
func (w *Workspace) treeCases() []Case {
	contestant := func(job string) Contestant {
		command := []string{w.path("bench/treeload"), "--job", job, "--duet", w.path("duet"), "--dir", w.disk.dir}
		return Contestant{
			Name: job, newRig: diskRig, tools: []string{"go", "mke2fs", "e2fsck"},
			load: programLoad{command: func(*rig, time.Duration) []string { return command }, parse: parseSample, cores: bothCores},
		}
	}
	return []Case{{
		Rules: report.Rules{
			Name: "tree", Title: "duet disk put and get of Go's source tree against mke2fs -d, on both cores",
			Notes: []string{w.disk.note(), "put's time includes making the empty volume; get's copy is compared with the tree, and is not synced"},
			Main:  measure.Throughput, Others: []*measure.Metric{measure.CPUPerMB},
			Targets: []report.Target{timesPeer(measure.Throughput, 1.0/3)},
		},
		pace:        pace{rounds: 6, turn: 8 * time.Second, fixed: true},
		Contestants: []Contestant{contestant("put"), contestant("get"), asPeer(contestant("mke2fs"))},
	}}
}
