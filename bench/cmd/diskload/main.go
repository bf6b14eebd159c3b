//go:build linux

// Diskload does one turn of a storage benchmark on a device that holds a
// stamped image or a volume, and prints the result as JSON. Bench starts it.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/nvme"
)

var (
	url      = flag.String("url", "", "the device's `URL`")
	job      = flag.String("job", "", "`what` to do: random, raw or ext4")
	write    = flag.Bool("write", false, "write, and not read")
	size     = flag.Int64("size", 0, "the `bytes` of the device or the file to use, in whole MiB")
	duration = flag.Duration("duration", time.Second, "random: how long to go on")
	depth    = flag.Int("depth", 1, "random: the `number` of open commands")
	wait     = flag.Bool("wait", false, "random: sleep, and not poll, until a command ends")
	cache    = flag.Int64("cache", 0, "ext4: the `bytes` of its cache")
)

var jobs = map[string]func(*nvme.Device) (measure.Sample, error){"random": randomJob, "raw": rawJob, "ext4": fileJob}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal("diskload: ", err)
	}
}

func run() error {
	do, ok := jobs[*job]
	switch {
	case !ok:
		return fmt.Errorf("--job %q is unknown; use random, raw or ext4", *job)
	case *size <= 0 || *size%image.Chunk != 0 || *depth <= 0:
		return errors.New("give a --size in whole MiB, and a positive --depth")
	}
	device, err := nvme.Open(*url)
	if err != nil {
		return err
	}
	sample, err := do(device)
	if err := errors.Join(err, device.Close()); err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(sample)
}
