//go:build linux

package main

import (
	"encoding/json"
	"io"
	"time"

	"github.com/duet/duet/bench/internal/timeline"
)

// An outcomeCounts sorts outcomes into buckets. The last stays open until flush, for
// the failures among the requests that are still under way at the end.
type outcomeCounts struct {
	out                  *json.Encoder
	bucket               timeline.Bucket
	now, lastAnswer, end time.Time
}

func newOutcomeCounts(out io.Writer, start time.Time, d time.Duration) *outcomeCounts {
	return &outcomeCounts{out: json.NewEncoder(out), bucket: timeline.Bucket{Start: start}, now: start, lastAnswer: start, end: start.Add(d)}
}

// advance prints the buckets that have ended, empty ones too.
func (t *outcomeCounts) advance(now time.Time) error {
	t.now = now
	for {
		next := t.bucket.Start.Add(timeline.BucketWidth)
		if now.Before(next) || !next.Before(t.end) {
			return nil
		}
		if err := t.flush(); err != nil {
			return err
		}
		t.bucket = timeline.Bucket{Start: next}
	}
}

func (t *outcomeCounts) over() bool   { return !t.now.Before(t.end) }
func (t *outcomeCounts) flush() error { return t.out.Encode(t.bucket) }

func (t *outcomeCounts) answered() {
	t.bucket.Gap, t.lastAnswer = max(t.bucket.Gap, t.now.Sub(t.lastAnswer)), t.now
	if !t.over() {
		t.bucket.Requests++
	}
}
