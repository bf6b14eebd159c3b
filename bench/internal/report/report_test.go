package report

import (
	"encoding/json"
	"encoding/xml"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/plot"
)

var rules = Rules{
	Name: "case", Main: measure.Rate, Others: []*measure.Metric{measure.P99},
	Targets: []Target{{Metric: measure.Rate, TimesPeer: 1.5}, {Metric: measure.P99, Limit: 0.002, Except: []string{"exempt"}}},
}

func duet(name string, p99 time.Duration, rates ...int64) Rounds {
	r := Rounds{Name: name}
	for _, rate := range rates {
		r.Samples = append(r.Samples, measure.Sample{
			Traffic: measure.Traffic{Requests: rate, Elapsed: time.Second, P99: p99},
			Usage:   measure.Usage{ServerCPU: time.Second},
		})
	}
	return r
}

func peer(name string, p99 time.Duration, rates ...int64) Rounds {
	r := duet(name, p99, rates...)
	r.IsPeer = true
	return r
}

func TestTheBestPeerSetsTheBar(t *testing.T) {
	contestants := []Rounds{
		duet("fast", 3*time.Millisecond, 300, 10, 310), duet("slow", time.Millisecond, 280),
		peer("lucky once", time.Millisecond, 100, 100, 900), peer("steady", 2*time.Millisecond, 200, 200, 200), peer("absent", 0),
	}
	c := Judge(rules, contestants)
	assert.Equal(t, "steady", c.Peer)
	assert.Equal(t, []Verdict{{"requests/s at least 1.500x", "1.500x", true, false}, {"p99 at most 2.00ms", "3.00ms", false, false}}, c.Rows[0].Verdicts)
	assert.Equal(t, []Verdict{{"requests/s at least 1.500x", "1.400x", false, false}, {"p99 at most 2.00ms", "1.00ms", true, false}}, c.Rows[1].Verdicts)
	assert.Empty(t, c.Rows[2].Verdicts)
	assert.False(t, c.Failed())
	assert.Regexp(t, `fast +300 +10-310 +1.500x +0.05-1.55 +- +3.00ms`, c.String())

	assert.Equal(t, "lucky once", Judge(Rules{Main: measure.P99}, contestants).Peer, "a lower latency is better")
}

func TestAFailureMissesEveryTarget(t *testing.T) {
	for name, spoil := range map[string]func(*Rounds){
		"request": func(r *Rounds) { r.Samples[0].Traffic.Failures = 1 },
		"probe":   func(r *Rounds) { r.Samples[0].Probe.Failures = 1 },
		"round":   func(r *Rounds) { r.Errors = []string{"wrong body"} },
	} {
		fast := duet("fast", time.Millisecond, 900)
		spoil(&fast)
		c := Judge(rules, []Rounds{fast, peer("kernel", time.Millisecond, 100)})
		assert.True(t, c.Failed(), name)
		assert.Contains(t, c.String(), "MISSED, with failures", name)
		assert.NotContains(t, c.String(), ": met", name)
	}
}

func TestAPeerThatFailedIsNotBeaten(t *testing.T) {
	gone := Rounds{Name: "best", IsPeer: true, Errors: []string{"crashed"}}
	c := Judge(rules, []Rounds{duet("duet", time.Millisecond, 900), peer("second", time.Millisecond, 100), gone})
	assert.Contains(t, c.String(), "got 9.000x: MISSED, with failures")
	assert.Contains(t, c.String(), "got 1.00ms: met")
}

func TestALatencyThatWasNotMeasuredMeetsNoTarget(t *testing.T) {
	rules := Rules{Main: measure.Rate, Targets: []Target{
		{Metric: measure.P99, Limit: 1}, {Metric: measure.P99, TimesPeer: 1}, {Metric: measure.NetdShare, Limit: 0.01},
	}}
	c := Judge(rules, []Rounds{duet("duet", 0, 100), peer("kernel", time.Millisecond, 100)})
	assert.Equal(t, []Verdict{
		{"p99 at most 1000.00ms", "no figure", false, false}, {"p99 at most 1.000x", "no figure", false, false},
		{"netd's CPU share at most 1.00%", "0.00%", true, false},
	}, c.Rows[0].Verdicts)
}

func TestTargetsThatCannotApplyGiveNoVerdict(t *testing.T) {
	c := Judge(rules, []Rounds{duet("exempt", time.Second, 100), {Name: "broken", Errors: []string{"no link"}}})
	assert.Empty(t, c.Rows[0].Verdicts)
	assert.Empty(t, c.Rows[1].Verdicts)
	assert.Contains(t, c.String(), "broken: FAILED: no link")

	encoded, err := json.Marshal(c)
	require.NoError(t, err)
	assert.Contains(t, string(encoded), `"requests/s":{"median":100,"min":100,"max":100}`)
}

func TestARateComesWithTheCPURatio(t *testing.T) {
	fast := duet("fast", 0, 200)
	fast.Samples[0].Usage = measure.Usage{ServerCPU: time.Second / 2, LoadCores: measure.CoreLoad{Busy: 1}}
	assert.Contains(t, Judge(rules, []Rounds{fast, peer("kernel", 0, 100)}).String(), "CPU per request is 0.250x")
}

func TestABoundWithinTheIntervalIsDoubtful(t *testing.T) {
	kernel := peer("kernel", 0, 100, 100, 100, 100, 100, 100)
	near, far := duet("near", 0, 140, 151, 152, 152, 153, 160), duet("far", 0, 151, 160, 170, 180, 190, 200)
	text := Judge(rules, []Rounds{near, far, kernel}).String()
	assert.Contains(t, text, "got 1.520x: met (within the noise)\n")
	assert.Contains(t, text, "got 1.750x: met\n")
}

func using(r Rounds, serverCPU time.Duration, loadCore float64) Rounds {
	r.Samples[0].Usage = measure.Usage{ServerCPU: serverCPU, LoadCores: measure.CoreLoad{Busy: loadCore}}
	return r
}

func TestAFullLoadCoreAddsAVerdictPerCPUSecond(t *testing.T) {
	rules := Rules{Name: "case", Main: measure.Rate, Targets: []Target{{Metric: measure.Rate, TimesPeer: 1.5, PerCPUIfLoadIsFull: true}}}
	judge := func(ours, theirs float64) Case {
		return Judge(rules, []Rounds{
			using(duet("duet", 0, 200), time.Second, ours),
			using(peer("fast", 0, 100), time.Second, theirs), using(peer("frugal", 0, 80), time.Second/2, 0),
		})
	}
	byRate, byCPU := Verdict{"requests/s at least 1.500x", "2.000x", true, false}, Verdict{"requests/CPU s at least 1.500x", "1.250x", false, false}
	assert.Equal(t, []Verdict{byRate}, judge(0.5, 0.5).Rows[0].Verdicts)
	assert.NotContains(t, judge(0.5, 0.5).String(), "full")
	for _, c := range []Case{judge(1, 0.5), judge(0.5, 1)} {
		assert.Equal(t, []Verdict{byRate, byCPU}, c.Rows[0].Verdicts)
		assert.Contains(t, c.String(), "requests per server CPU second are 1.250x frugal's")
		assert.Contains(t, Summary([]Case{c}), "| case | fast, 100 requests/s | 2.00x; load full, per CPU second 1.25x |")
	}
}

func TestPlotsComeFromJSONAndLeaveFailuresOut(t *testing.T) {
	placed, broken := rules, duet("broken", 0, 900)
	placed.Place, broken.Errors = Place{KeyValueSweep, "GET <1>"}, []string{"wrong reply"}
	c := Judge(placed, []Rounds{duet("duet", 0, 200), broken, peer("slower", 0, 50), peer("faster", 0, 100)})
	assert.Contains(t, Summary([]Case{c}), "| 2.00x | FAILED |")
	encoded, err := json.Marshal([]Case{c})
	require.NoError(t, err)
	var cases []Case
	require.NoError(t, json.Unmarshal(encoded, &cases))

	assert.Equal(t, []plot.Series{
		{Name: "duet", Points: []plot.Point{{Value: 2}}},
		{Name: bestPeerSeries, Baseline: true, Points: []plot.Point{{Value: 1}}},
	}, figures["keyvalue.svg"][0].panel(cases).Series)
	files := Plots(cases)
	require.Len(t, files, 1)
	assert.NoError(t, xml.Unmarshal(files["keyvalue.svg"], new(struct{})))
}
