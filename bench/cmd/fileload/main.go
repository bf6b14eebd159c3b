//go:build linux

// Fileload does one turn of a benchmark of reads, through package os in a folder or through
// package ext4 on a volume, and prints the result as JSON. Bench starts it.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/prometheus/procfs"

	"github.com/duet/duet/bench/internal/measure"
)

var (
	dir      = flag.String("dir", "", "the `folder` for package os")
	url      = flag.String("url", "", "the `URL` of the volume for package ext4")
	cache    = flag.Int64("cache", 0, "the `bytes` of the volume's cache, if not the default")
	jobName  = flag.String("job", "", "`what` to do: stat, readfile, random or sequential")
	files    = flag.Int("files", 30_000, "stat and readfile: the `number` of small files")
	size     = flag.Int64("size", 200<<20, "random and sequential: the `bytes` of the large file, in whole MiB")
	workers  = flag.Int("workers", 8, "the `number` of goroutines")
	duration = flag.Duration("duration", time.Second, "how long to go on, after an untimed pass over everything")
	prepare  = flag.Bool("prepare", false, "only make the job's files, if they are missing")
	cold     = flag.Bool("cold", false, "time one pass over contents that are not cached")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("fileload: ", err)
	}
}

func run() error {
	j, ok := jobs()[*jobName]
	switch {
	case !ok:
		return fmt.Errorf("--job %q is unknown; use stat, readfile, random or sequential", *jobName)
	case (*dir == "") == (*url == ""):
		return errors.New("give either --dir or --url")
	case *files <= 0 || *size <= 0 || *workers <= 0:
		return errors.New("--files, --size and --workers must be positive")
	}
	if *prepare {
		return withStore(j.data.ensure)
	}
	var sample measure.Sample
	err := withStore(func(s store) (err error) {
		sample, err = j.run(s)
		return err
	})
	if err != nil {
		return err
	}
	sample.Usage.ServerMemory, err = peakMemory()
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(sample)
}

func peakMemory() (int64, error) {
	self, err := procfs.Self()
	if err != nil {
		return 0, err
	}
	status, err := self.NewStatus()
	return int64(status.VmHWM), err
}
