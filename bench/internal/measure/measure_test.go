package measure

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestSpreadOf(t *testing.T) {
	assert.Zero(t, SpreadOf(nil))
	assert.Equal(t, Spread{Median: 4, Min: 4, Max: 4}, SpreadOf([]float64{4}))
	assert.Equal(t, Spread{Median: 2.5, Min: 1, Max: 90}, SpreadOf([]float64{90, 2, 1, 3}))

	rounds := []float64{90, 1, 3}
	assert.Equal(t, Spread{Median: 3, Min: 1, Max: 90}, SpreadOf(rounds))
	assert.Equal(t, []float64{90, 1, 3}, rounds, "the rounds keep their order")
}

func TestMetricsReadASample(t *testing.T) {
	s := Sample{
		Traffic: Traffic{Requests: 100_000, Elapsed: 2 * time.Second, P50: 900 * time.Nanosecond, P99: 1500 * time.Microsecond},
		Usage:   Usage{Elapsed: 2 * time.Second, ServerCPU: 1500 * time.Millisecond},
	}
	for metric, want := range map[*Metric]string{
		Rate: "50000", CPUPerRequest: "15.0µs", CPUShare: "75.00%", P50: "0.90µs", P99: "1.50ms",
	} {
		assert.Equal(t, want, metric.Format(metric.Of(s)), metric.Name)
		assert.Zero(t, metric.Of(Sample{}), metric.Name)
	}
}

func TestRecorderFindsPercentiles(t *testing.T) {
	r := NewRecorder()
	for i := range time.Duration(1000) {
		r.Answered((i + 1) * time.Microsecond)
	}
	r.Failed()
	r.Answered(time.Hour)

	got := r.Traffic(time.Second)
	assert.EqualValues(t, 1000, got.Requests)
	assert.EqualValues(t, 2, got.Failures)
	assert.InEpsilon(t, 500e-6, got.P50.Seconds(), 0.002)
	assert.InEpsilon(t, 990e-6, got.P99.Seconds(), 0.002)
}

func TestCombineAddsRates(t *testing.T) {
	both := Combine(Traffic{Requests: 100, Elapsed: time.Second, P99: 1}, Traffic{Requests: 100, Failures: 1, Elapsed: time.Second / 2})
	assert.Equal(t, Traffic{Requests: 300, Failures: 1, Elapsed: time.Second}, both)
}
