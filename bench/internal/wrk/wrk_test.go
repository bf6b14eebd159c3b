package wrk

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const clean = `Running 3s test @ http://198.18.0.2:80/
  1 threads and 64 connections
  Thread Stats   Avg      Stdev     Max   +/- Stdev
    Latency   612.40us  301.77us   9.12ms   90.99%
    Req/Sec    80.41k     6.20k   91.02k    50.00%
  Latency Distribution
     50%  571.00us
     75%  702.00us
     90%    0.88ms
     99%    1.25s 
  248000 requests in 3.10s, 27.20MB read
Requests/sec:  80000.00
Transfer/sec:      8.77MB
`

func with(lines string) string {
	return strings.Replace(clean, "Requests/sec", lines+"Requests/sec", 1)
}

var failing = with("  Socket errors: connect 1, read 20, write 300, timeout 4000\n  Non-2xx or 3xx responses: 50000\n")

func TestParseReadsAReport(t *testing.T) {
	got, err := Parse(clean)
	require.NoError(t, err)
	assert.EqualValues(t, 248000, got.Requests)
	assert.Equal(t, 3100*time.Millisecond, got.Elapsed)
	assert.Equal(t, 571*time.Microsecond, got.P50)
	assert.Equal(t, 1250*time.Millisecond, got.P99)
	assert.Zero(t, got.Failures)
}

func TestParseCountsEveryKindOfFailure(t *testing.T) {
	got, err := Parse(failing)
	require.NoError(t, err)
	assert.EqualValues(t, 54321, got.Failures)
}

func TestParseRefuses(t *testing.T) {
	for name, output := range map[string]string{
		"no connection":    "unable to connect to 198.18.0.2:80 Connection refused\n",
		"no answer":        strings.Replace(clean, "248000", "0", 1),
		"no percentiles":   strings.Replace(clean, " 99% ", " 98% ", 1),
		"unknown unit":     strings.Replace(clean, "571.00us", "571.00ks", 1),
		"unknown failures": with("  Socket errors: many\n"),
	} {
		_, err := Parse(output)
		assert.Error(t, err, name)
	}
}

func TestCommandRoundsTheDurationUp(t *testing.T) {
	assert.Contains(t, Command("http://198.18.0.2/", 64, 1200*time.Millisecond), "2s")
}

func FuzzParse(f *testing.F) {
	f.Add(clean)
	f.Add(failing)
	f.Fuzz(func(t *testing.T, output string) {
		got, err := Parse(output)
		if err != nil {
			return
		}
		assert.Positive(t, got.Requests)
		assert.Positive(t, got.Elapsed)
		assert.GreaterOrEqual(t, min(got.Failures, int64(got.P50), int64(got.P99)), int64(0))
	})
}
