package timeline

import (
	"encoding/xml"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// synthetic is two seconds at 50,000 requests a second. A stall starts with the
// event and outlasts its aftermath, and a longer one comes well after.
func synthetic(live *strings.Builder) Timeline {
	r, start := Recorder{Live: live}, time.Unix(1, 0)
	gaps := map[int]time.Duration{90: 400 * time.Millisecond, 190: 500 * time.Millisecond}
	for i := range 200 {
		b := Bucket{Start: start.Add(time.Duration(i) * BucketWidth), Requests: 500, Gap: gaps[i]}
		if i == 50 {
			b.Failures = 3
			r.AddEvent(Event{At: b.Start, Done: b.Start, Label: "a <b>", Pause: 40 * time.Microsecond})
		}
		r.AddBucket(b)
	}
	return r.Timeline()
}

func TestTextHasRatesEventsAndFailures(t *testing.T) {
	var live strings.Builder
	summary := synthetic(&live).String()
	assert.Regexp(t, `0.50s █{18} +50000/s .* 0 failed\n +>>> a <b>: it paused for 0.040 ms\n 0.75s .* 3 failed\n`, live.String())
	assert.Contains(t, summary, "longest gap was 400.0 ms\n100000 requests, 3 failed")
}

func TestSVGIsWellFormed(t *testing.T) {
	var picture struct {
		Texts []string `xml:"text"`
	}
	for _, timeline := range []Timeline{{}, synthetic(new(strings.Builder))} {
		require.NoError(t, xml.Unmarshal(timeline.SVG(), &picture))
		assert.NotRegexp(t, `NaN|Inf|%!`, string(timeline.SVG()))
	}
	assert.Subset(t, picture.Texts, []string{"a <b>", "longest gap 400.0 ms", "50", "1.5"})
}
