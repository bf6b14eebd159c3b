// Package timeline holds a client's throughput over time and the events that
// might disturb it. A [Recorder] prints them as they come, and the [Timeline]
// that results can be drawn.
package timeline

import (
	"fmt"
	"strings"
	"time"
)

const (
	// BucketWidth is the resolution of a timeline.
	BucketWidth = 10 * time.Millisecond
	// aftermath is how long after an event a gap is put down to it.
	aftermath = 250 * time.Millisecond
)

// A Bucket is what the client saw in one BucketWidth.
type Bucket struct {
	Start              time.Time
	Requests, Failures int
	// Gap is the longest time without an answer on any connection that ended in this bucket.
	Gap time.Duration
}

// An Event is something that was done to the server.
type Event struct {
	At, Done time.Time
	Label    string
	// Pause is how long the server says that it stood still, or zero.
	Pause time.Duration
}

// A Timeline has its buckets in order, with none left out.
type Timeline struct {
	Buckets []Bucket
	Events  []Event
}

func merge(buckets []Bucket) (sum Bucket) {
	for _, b := range buckets {
		sum.Requests, sum.Failures, sum.Gap = sum.Requests+b.Requests, sum.Failures+b.Failures, max(sum.Gap, b.Gap)
	}
	return sum
}

func rate(buckets ...Bucket) float64 {
	return float64(merge(buckets).Requests) / (float64(len(buckets)) * BucketWidth.Seconds())
}

// Failures counts the requests that got a wrong answer or none.
func (t Timeline) Failures() int { return merge(t.Buckets).Failures }

// gapAround is the longest gap that overlaps the event or its aftermath.
func (t Timeline) gapAround(e Event) (longest time.Duration) {
	for _, b := range t.Buckets {
		if b.Start.Add(BucketWidth).After(e.At) && b.Start.Add(-b.Gap).Before(e.Done.Add(aftermath)) {
			longest = max(longest, b.Gap)
		}
	}
	return longest
}

func (t Timeline) totals() string {
	return fmt.Sprintf("%d requests, %d failed", merge(t.Buckets).Requests, t.Failures())
}

// String sums up, with a line for each event.
func (t Timeline) String() string {
	var text strings.Builder
	for _, e := range t.Events {
		fmt.Fprintf(&text, "%-18s the client's longest gap was %s\n", e.Label, milliseconds(t.gapAround(e)))
	}
	return text.String() + t.totals() + "\n"
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
