package measure

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func rates(values ...int64) (samples []Sample) {
	for _, v := range values {
		samples = append(samples, Sample{Traffic: Traffic{Requests: v, Elapsed: time.Second}})
	}
	return samples
}

func TestRatioPairsRounds(t *testing.T) {
	got, ok := Rate.Ratio(rates(200, 100, 800, 5), rates(100, 200, 400))
	assert.True(t, ok)
	assert.Equal(t, Ratio{Spread: Spread{Median: 2, Min: 0.5, Max: 2}}, got, "the medians' ratio would be 1")

	got, _ = Rate.Ratio(rates(9, 1, 8, 2, 7, 3, 6, 4, 5), rates(1, 1, 1, 1, 1, 1, 1, 1, 1))
	assert.Equal(t, Ratio{Spread: Spread{Median: 5, Min: 1, Max: 9}, Low: 2, High: 8}, got)

	_, ok = Rate.Ratio(rates(1), rates(0))
	assert.False(t, ok)
}

func TestIntervalRankFollowsTheSignTest(t *testing.T) {
	for n, want := range map[int]int{0: 0, 5: 0, 6: 1, 12: 3, 40: 14, 100: 40, 2000: 956} {
		assert.Equal(t, want, intervalRank(n), "%d values", n)
	}
}
