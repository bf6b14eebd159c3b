package keyvalue

import (
	"bytes"
	"io"
	"net/netip"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/bench/internal/measure"
)

// The reports are synthetic, in the generators' forms.
const (
	memtierJSON = `{"ALL STATS": {"Totals": {"Count": 20000, "Ops/sec": 40000.00, "Misses/sec": 0.00, "Connection Errors": 0,
		"Percentile Latencies": {"p50.00": 1.500, "p99.00": 4.000, "Histogram log format": {}}}}}`
	redisBenchmarkCSV = `"test","rps","avg_latency_ms","min_latency_ms","p50_latency_ms","p95_latency_ms","p99_latency_ms","max_latency_ms"
"GET key:1__rand_int__","40000.00","1.374","0.504","1.500","3.127","4.000","4.863"`
	memcaslapText = "get_misses: 0\nverify_misses: 0\nverify_failed: 0\n\nRun time: 0.5s Ops: 20000 TPS: 40000 Net_rate: 7.5M/s\n"
)

func TestReports(t *testing.T) {
	want := measure.Traffic{Requests: 20000, Elapsed: time.Second / 2, P50: 1500 * time.Microsecond, P99: 4 * time.Millisecond}
	got, err := ParseMemtier([]byte(memtierJSON), "Launching threads now", time.Second/2)
	require.NoError(t, err)
	assert.Equal(t, want, got)

	got, err = ParseRedisBenchmark(redisBenchmarkCSV, 20000)
	require.NoError(t, err)
	assert.Equal(t, want, got)

	got, err = ParseMemcaslap(memcaslapText)
	require.NoError(t, err)
	assert.Equal(t, measure.Traffic{Requests: 20000, Elapsed: time.Second / 2}, got)
}

func TestMemtiersOwnRateIsIgnored(t *testing.T) {
	got, err := ParseMemtier([]byte(strings.Replace(memtierJSON, "40000.00", "0.00", 1)), "", time.Second/2)
	require.NoError(t, err)
	assert.EqualValues(t, 40000, measure.Rate.Of(measure.Sample{Traffic: got}))
}

func TestMissesAndErrorsAreFailures(t *testing.T) {
	spoilt := strings.NewReplacer(`"Misses/sec": 0.00`, `"Misses/sec": 2.00`, `Errors": 0`, `Errors": 10`).Replace(memtierJSON)
	got, err := ParseMemtier([]byte(spoilt), strings.Repeat("server 1 handle error response: -OOM\n", 100), time.Second)
	require.NoError(t, err)
	assert.EqualValues(t, 111, got.Failures)

	got, err = ParseMemcaslap(strings.ReplaceAll(memcaslapText, ": 0\n", ": 2\n"))
	require.NoError(t, err)
	assert.EqualValues(t, 6, got.Failures)
}

func TestAReportWithoutAnswersIsRefused(t *testing.T) {
	_, err := ParseMemtier([]byte("{}"), "", time.Second)
	assert.ErrorContains(t, err, "no answer")
	_, err = ParseRedisBenchmark(strings.Replace(redisBenchmarkCSV, "40000", "0", 1), 20000)
	assert.ErrorContains(t, err, "no answer")
	_, err = ParseMemcaslap(strings.Replace(memcaslapText, "verify_failed", "other", 1))
	assert.ErrorContains(t, err, "no full report")
}

func TestGeneratorsAskForTheKeysThatWereStored(t *testing.T) {
	w, server := Workload{Protocol: RESP, Gets: 1, Keys: 100}, netip.MustParseAddrPort("198.18.0.2:6379")
	assert.Equal(t, "key:1000000000099", key(w.Keys-1))
	assert.Contains(t, strings.Join(w.Memtier(server, time.Second, "report"), " "), "--key-prefix key: --key-minimum 1000000000000 --key-maximum 1000000000099 ")
	assert.Subset(t, w.RedisBenchmark(server, 1), []string{"100", "GET", "key:1__rand_int__"})
}

func TestCheckWantsEveryByte(t *testing.T) {
	w := Workload{Protocol: RESP, Gets: 1, Keys: 3}
	var right string
	for i := range w.Keys + witnesses {
		right += "$128\r\n" + value(i) + "\r\n"
	}
	check := func(replies string) error {
		return w.Check(struct {
			io.Reader
			io.Writer
		}{iotest.HalfReader(strings.NewReader(replies)), new(bytes.Buffer)})
	}
	assert.NoError(t, check(right))
	assert.ErrorContains(t, check(strings.Replace(right, value(2), value(1), 1)), "wrong reply")
	assert.ErrorContains(t, check("$-1\r\n"), "wrong reply")
	assert.ErrorContains(t, check(right[:len(right)-1]), "a reply is missing")
}

func FuzzReports(f *testing.F) {
	f.Add(memtierJSON)
	f.Add(redisBenchmarkCSV)
	f.Add(memcaslapText)
	f.Fuzz(func(t *testing.T, text string) {
		sound := func(got measure.Traffic, err error) {
			if err == nil {
				assert.Positive(t, min(got.Requests, int64(got.Elapsed)))
				assert.GreaterOrEqual(t, min(got.Failures, int64(got.P50), int64(got.P99)), int64(0))
			}
		}
		sound(ParseMemtier([]byte(text), text, time.Second))
		sound(ParseRedisBenchmark(text, 1000))
		sound(ParseMemcaslap(text))
	})
}
