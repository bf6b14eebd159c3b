//go:build linux

package suite

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/duet/duet/bench/internal/fio"
	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
)

// A direction is reading or writing.
type direction struct {
	name  string
	write bool
	// image differs, as fio's writes wipe out the stamps that reads are checked by.
	image string
}

var directions = []direction{{"read", false, "read.img"}, {"write", true, "write.img"}}

// cacheShare is how many times larger than ext4's cache the large file is.
const cacheShare = 16

func (w *Workspace) diskCases() (cases []Case) {
	for _, d := range directions {
		cases = append(cases, w.randomCase(d, 1), w.randomCase(d, 32))
	}
	for _, d := range directions {
		cases = append(cases, w.sequentialCase(d))
	}
	return cases
}

func (w *Workspace) randomCase(d direction, depth int) Case {
	ours := func(url string, args ...string) programLoad {
		return w.diskLoad(d, url, "random", append(args, "--depth", strconv.Itoa(depth))...)
	}
	job := fio.Job{Path: w.disk.path(d.image), Write: d.write, BlockSize: image.BlockSize, Depth: depth}
	tuned := job
	tuned.Tuned = true
	socket := w.scratchPath("vhost.sock")
	vhost := w.onImage("vhost-user", d, ours("vhost-user:"+socket))
	vhost.servers = []process.Command{storageDaemon(job.Path, socket)}
	return Case{
		Rules: report.Rules{
			Name: fmt.Sprintf("random-%s-%d", d.name, depth), Title: fmt.Sprintf("an nvme.Queue against fio on io_uring, 4 KiB, random %ss, depth %d", d.name, depth),
			Notes: []string{w.disk.note(), "all use the same file with O_DIRECT, so the page cache gives none anything",
				"file and vhost-user poll, and file-waiting sleeps as fio does; qemu-storage-daemon has the server's core, and its CPU counts"},
			Main: measure.IOPS, Others: []*measure.Metric{measure.CPUPerRequest, measure.P50, measure.P99},
			Targets: []report.Target{{Metric: measure.IOPS, TimesPeer: 0.95, Except: []string{"file-waiting", "vhost-user"}}},
		},
		pace: pace{rounds: 9, turn: 250 * time.Millisecond},
		Contestants: []Contestant{
			w.onImage("file", d, ours(w.disk.url(d.image))),
			w.onImage("file-waiting", d, ours(w.disk.url(d.image), "--wait")),
			vhost,
			asPeer(w.onImage("fio", d, fioLoad(job))),
			asPeer(w.onImage("fio-tuned", d, fioLoad(tuned))),
		},
	}
}

func (w *Workspace) sequentialCase(d direction) Case {
	cache := w.disk.fileSize / cacheShare
	files := w.diskLoad(d, w.disk.url(volumeName(0)), "ext4", "--cache", fmt.Sprint(cache))
	return Case{
		Rules: report.Rules{
			Name:  "ext4-" + d.name,
			Title: fmt.Sprintf("package ext4 against package nvme on file:, %d MiB in %ss of 1 MiB, with a cache of %d MiB", w.disk.fileSize>>20, d.name, cache>>20),
			Notes: []string{w.disk.note(), "neither uses the page cache; writes make a new file, and their time includes the final sync"},
			Main:  measure.Throughput, Others: []*measure.Metric{measure.CPUPerMB},
			Targets: []report.Target{timesPeer(measure.Throughput, 0.8)},
		},
		pace: wholeFiles(w.disk.fileSize),
		Contestants: []Contestant{
			w.onVolume(volumeName(0), Contestant{Name: "ext4", newRig: diskRig, load: files}),
			asPeer(w.onImage("raw", d, w.diskLoad(d, w.disk.url(d.image), "raw"))),
		},
	}
}

// wholeFiles guesses at 500 MB a second.
func wholeFiles(size int64) pace {
	return pace{rounds: 6, turn: time.Duration(size) * 2 * time.Nanosecond, fixed: true}
}

// diskRig has no use for its network.
var diskRig = loopbackRig("kernel")

func (w *Workspace) onImage(name string, d direction, l load) Contestant {
	return Contestant{Name: name, newRig: diskRig, load: l, prepare: func() error { return w.disk.makeImage(d.image, w.disk.fileSize) }}
}

// diskLoad opens the device for one turn at a time, so that contestants can share a file that admits one opener.
func (w *Workspace) diskLoad(d direction, url, job string, args ...string) programLoad {
	command := []string{w.path("bench/diskload"), "--url", url, "--job", job, "--size", fmt.Sprint(w.disk.fileSize), fmt.Sprint("--write=", d.write)}
	return programLoad{
		command: func(_ *rig, turn time.Duration) []string {
			return slices.Concat(command, args, []string{"--duration", turn.String()})
		},
		parse:  parseSample,
		served: !strings.HasPrefix(url, "file:"),
	}
}

func fioLoad(job fio.Job) programLoad {
	return programLoad{command: func(_ *rig, d time.Duration) []string { return job.Command(d) }, parse: fio.Parse}
}

// storageDaemon takes no lock, since the other contestants open the file while it is frozen.
func storageDaemon(path, socket string) process.Command {
	escape := strings.NewReplacer(",", ",,").Replace
	return process.Command{Args: []string{
		"qemu-storage-daemon",
		"--blockdev", "driver=file,node-name=image,cache.direct=on,aio=io_uring,locking=off,filename=" + escape(path),
		"--export", "type=vhost-user-blk,id=export,node-name=image,writable=on,addr.type=unix,addr.path=" + escape(socket),
	}}
}
