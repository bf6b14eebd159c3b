package measure

import (
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	longestLatency    = time.Minute
	significantDigits = 3
)

// A Recorder gathers [Traffic] without allocating. One goroutine at a time may use it.
type Recorder struct {
	latencies *hdrhistogram.Histogram
	failures  int64
}

// NewRecorder returns an empty recorder.
func NewRecorder() *Recorder {
	return &Recorder{latencies: hdrhistogram.New(1, int64(longestLatency), significantDigits)}
}

// Answered counts a request that got the right answer.
func (r *Recorder) Answered(latency time.Duration) {
	if r.latencies.RecordValue(int64(latency)) != nil {
		r.Failed()
	}
}

// Failed counts a request that got a wrong answer, or none.
func (r *Recorder) Failed() { r.failures++ }

// Traffic returns what has been recorded.
func (r *Recorder) Traffic(elapsed time.Duration) Traffic {
	return Traffic{
		Requests: r.latencies.TotalCount(),
		Failures: r.failures,
		Elapsed:  elapsed,
		P50:      time.Duration(r.latencies.ValueAtPercentile(50)),
		P99:      time.Duration(r.latencies.ValueAtPercentile(99)),
	}
}
