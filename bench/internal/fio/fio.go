// Package fio makes the command line of the I/O generator fio, and reads its report.
package fio

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

// A Job does direct I/O through io_uring at random places in a file that exists.
type Job struct {
	Path             string
	Write            bool
	BlockSize, Depth int
	// Tuned submits and reaps in batches, registers buffers and file, and times no single request.
	Tuned bool
}

// Command runs the job for d.
func (j Job) Command(d time.Duration) []string {
	pattern := "randread"
	if j.Write {
		pattern = "randwrite"
	}
	options := fmt.Sprintf("fio --output-format=json --name=bench --thread --ioengine=io_uring --direct=1 --allow_file_create=0"+
		" --norandommap --randrepeat=0 --disk_util=0 --time_based --runtime=%dms --rw=%s --bs=%d --iodepth=%d",
		max(d.Milliseconds(), 1), pattern, j.BlockSize, j.Depth)
	if j.Tuned {
		options += fmt.Sprintf(" --fixedbufs --registerfiles --gtod_reduce=1 --iodepth_batch_submit=%d --iodepth_batch_complete_max=%[1]d", j.Depth)
	}
	// To fio, a colon separates files.
	return append(strings.Fields(options), "--filename="+strings.ReplaceAll(j.Path, ":", `\:`))
}

type direction struct {
	Requests     uint32 `json:"total_ios"`
	Short        uint32 `json:"short_ios"`
	Milliseconds uint32 `json:"runtime"`
	Bytes        int64  `json:"io_bytes"`
	Latency      struct {
		Percentile map[string]time.Duration
	} `json:"clat_ns"`
}

type report struct {
	Jobs []struct {
		Error         int
		Read, Write   direction
		UserPercent   float64 `json:"usr_cpu"`
		SystemPercent float64 `json:"sys_cpu"`
	}
}

// Parse reads the report of one job. Its CPU time, without fio's start, is the sample's ServerCPU.
func Parse(output string) (measure.Sample, error) {
	var r report
	_, object, _ := strings.Cut(output, "{") // warnings may come first
	if err := json.NewDecoder(strings.NewReader("{" + object)).Decode(&r); err != nil || len(r.Jobs) != 1 {
		return measure.Sample{}, fmt.Errorf("fio gave no full report: %.200q", output)
	}
	job := r.Jobs[0]
	done := job.Read
	if job.Write.Requests > 0 {
		done = job.Write
	}
	switch {
	case job.Error != 0:
		return measure.Sample{}, fmt.Errorf("fio met error number %d", job.Error)
	case done.Requests == 0 || done.Milliseconds == 0:
		return measure.Sample{}, errors.New("fio completed nothing")
	}
	elapsed := time.Duration(done.Milliseconds) * time.Millisecond
	return measure.Sample{
		Traffic: measure.Traffic{
			Requests: int64(done.Requests), Failures: int64(done.Short), Bytes: done.Bytes, Elapsed: elapsed,
			P50: done.Latency.Percentile["50.000000"], P99: done.Latency.Percentile["99.000000"],
		},
		Usage: measure.Usage{ServerCPU: time.Duration(float64(elapsed) * (job.UserPercent + job.SystemPercent) / 100)},
	}, nil
}
