//go:build linux

package suite

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
)

const (
	warmFiles, warmFileSize = 30_000, 200 << 20
	// The cold cases have scale times the files, or scale times as much data as the cache holds.
	scale = 10
	// bytesPerFile is a small file's block, with room for its inode and its name.
	bytesPerFile = 5 << 10
)

// A fileSet is what one or more cases read. Each contestant has a copy.
type fileSet struct {
	name  string
	files int
	size  int64
}

func (s fileSet) args() []string {
	return []string{fmt.Sprint("--files=", max(s.files, 1)), fmt.Sprint("--size=", max(s.size, 1))}
}

// fileCases set reads of a volume against those of the kernel's file system.
func (w *Workspace) fileCases() []Case {
	warm := fileSet{"warm", warmFiles, warmFileSize}
	many, large := fileSet{name: "many", files: scale * warmFiles}, fileSet{name: "large", size: w.disk.fileSize}
	return []Case{
		w.warmCase("warm-stat", "Stat among 30,000 files", 2, warm, "--job=stat"),
		w.warmCase("warm-readfile", "ReadFile of 1,500 B among 30,000 files", 2, warm, "--job=readfile"),
		w.warmCase("warm-random", "random reads of 4 KiB from a file of 200 MiB", 2, warm, "--job=random"),
		w.warmCase("warm-sequential", "a file of 200 MiB in order, 32 KiB at a time", 1, warm, "--job=sequential"),
		w.pebbleCase("get", "gets among 100,000 keys of 1,000 B", 1.3),
		w.pebbleCase("write", "synced writes of 1,000 B", 1),
		w.nfsCase(directions[0]),
		w.coldCase("cold-files", "ReadFile of each of 300,000 files of 1,500 B in random order, eight goroutines", many, 512<<20, "--job=readfile"),
		w.coldCase("cold-sequential", "a file in order, 32 KiB at a time, one goroutine", large, large.size/scale, "--job=sequential", "--workers=1"),
		w.coldCase("cold-random", "each 4 KiB of a file in random order, eight goroutines", large, large.size/scale, "--job=random"),
	}
}

func (w *Workspace) warmCase(name, title string, times float64, set fileSet, args ...string) Case {
	return Case{
		Rules: report.Rules{
			Name: name, Title: "package ext4 against package os, default settings, eight goroutines on both cores, " + title,
			Main: measure.Rate, Others: []*measure.Metric{measure.CPUPerRequest, measure.Memory},
			Targets: []report.Target{timesPeer(measure.Rate, times)},
		},
		pace:        pace{rounds: 7, turn: 500 * time.Millisecond},
		Contestants: w.fileContestants(set, args),
	}
}

func (w *Workspace) coldCase(name, title string, set fileSet, cache int64, args ...string) Case {
	// The garbage collector lets the part of the cache that is on the heap, at most half, take twice its size.
	const programMiB = 64
	bound := 1.5*float64(cache>>20) + programMiB
	return Case{
		Rules: report.Rules{
			Name: name, Title: fmt.Sprintf("package ext4 with a cache of %d MiB against package os, nothing cached, %s", cache>>20, title),
			Notes: []string{w.disk.note(), "the kernel's cache has no bound and keeps names and inodes between turns; resident memory is the process's peak, and leaves that cache out"},
			Main:  measure.Throughput, Others: []*measure.Metric{measure.CPUPerRequest, measure.Memory},
			Targets: []report.Target{timesPeer(measure.Throughput, 0.9), {Metric: measure.Memory, Limit: bound}},
		},
		pace:        pace{rounds: 6, turn: time.Duration(set.size)*2 + time.Duration(set.files)*25*time.Microsecond, fixed: true},
		Contestants: w.fileContestants(set, append(args, "--cold", fmt.Sprint("--cache=", cache))),
	}
}

func (w *Workspace) fileContestants(set fileSet, args []string) []Contestant {
	enter := func(name, place string, makePlace func() error) Contestant {
		command := slices.Concat([]string{w.path("bench/fileload"), place}, set.args(), args)
		return Contestant{
			Name: name, newRig: diskRig, tools: []string{"mke2fs"},
			load: programLoad{cores: bothCores, parse: parseSample, command: func(_ *rig, turn time.Duration) []string {
				return slices.Concat(command, []string{"--duration=" + turn.String()})
			}},
			prepare: func() error {
				if err := makePlace(); err != nil {
					return err
				}
				if output, err := exec.Command(command[0], slices.Concat(command[1:], []string{"--prepare"})...).CombinedOutput(); err != nil {
					return fmt.Errorf("make the files: %w: %s", err, output)
				}
				return nil
			},
		}
	}
	image, folder := set.name+".img", w.disk.path(set.name)
	return []Contestant{
		enter("ext4", "--url="+w.disk.url(image), func() error {
			if _, err := os.Stat(w.disk.path(image)); err == nil {
				return nil
			}
			return w.disk.makeVolumeFor(image, set.size+int64(set.files)*bytesPerFile, "-N", fmt.Sprint(set.files+set.files/8+1000))
		}),
		asPeer(enter("os", "--dir="+folder, func() error { return os.MkdirAll(folder, 0o755) })),
	}
}

// pebbleCase keeps its programs between turns, so that their caches stay warm.
func (w *Workspace) pebbleCase(mode, title string, times float64) Case {
	const image, folder, dataBytes = "pebble.img", "pebble", 2 << 30
	pebble := func(build, dir string) process.Command {
		return w.program(build+"pebble", "--dir", dir, "--mode", mode, "--clients=8", "--control", listenAddr)
	}
	mountPoint := w.disk.path("mounted")
	mounted := withEnv(pebble(duetBuild, mountPoint+"/db"), "DUET_MOUNT="+mountPoint+"="+w.disk.url(image))
	plain := peer("plain", diskRig, pebble(plainBuild, w.disk.path(folder)))
	plain.prepare = func() error { return w.disk.makeFolder(folder) }
	rules := byRate("pebble-"+mode, "an unmodified Pebble on DUET_MOUNT against the same on the kernel, eight goroutines on both cores, "+title, timesPeer(measure.Rate, times))
	rules.Notes = []string{w.disk.note()}
	return Case{
		Rules: rules, load: controlledLoad{}, serverCores: bothCores,
		Contestants: []Contestant{
			{
				Name: "mounted", newRig: diskRig, servers: []process.Command{mounted}, tools: []string{"mke2fs"},
				prepare: func() error { return w.disk.makeVolumeFor(image, dataBytes) },
			},
			plain,
		},
	}
}
