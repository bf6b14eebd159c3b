package timeline

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

const (
	bucketsPerLine = int(250 * time.Millisecond / BucketWidth)
	// The first line's bar is usualBar long, which leaves room for a faster link.
	usualBar, longestBar = 18, 36
)

// A Recorder gathers a timeline. Any goroutine may call it.
type Recorder struct {
	// Live gets a bar four times a second, and a line for each event.
	Live io.Writer

	mu       sync.Mutex
	timeline Timeline
	// scale is the rate that one character of a bar stands for.
	scale float64
}

// AddBucket takes the next bucket.
func (r *Recorder) AddBucket(b Bucket) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timeline.Buckets = append(r.timeline.Buckets, b)
	n := len(r.timeline.Buckets)
	if n%bucketsPerLine != 0 {
		return
	}
	line := r.timeline.Buckets[n-bucketsPerLine:]
	if r.scale == 0 {
		r.scale = rate(line...) / usualBar
	}
	bar := strings.Repeat("█", min(int(rate(line...)/max(r.scale, 1)), longestBar))
	fmt.Fprintf(r.Live, "%5.2fs %-*s %6.0f/s  gap %8s  %d failed\n", (time.Duration(n) * BucketWidth).Seconds(),
		longestBar, bar, rate(line...), milliseconds(merge(line).Gap), r.timeline.Failures())
}

// AddEvent takes an event that has just ended.
func (r *Recorder) AddEvent(e Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timeline.Events = append(r.timeline.Events, e)
	pause := ""
	if e.Pause > 0 {
		pause = fmt.Sprintf(": it paused for %.3f ms", e.Pause.Seconds()*1000)
	}
	fmt.Fprintf(r.Live, "   >>> %s%s\n", e.Label, pause)
}

// Timeline returns what has been gathered.
func (r *Recorder) Timeline() Timeline {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.timeline
}
