package placement

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A sample is the load of programs "a", "b" and so on at one time.
type sample struct {
	at    time.Duration
	loads []float64
}

// replay shows the policy a curve and makes its moves, checking that each is
// possible. It returns them, as "+a" for direct and "-a" for shared, and their times.
func replay(t *testing.T, curve []sample, links int) (moves []string, times []time.Duration) {
	t.Helper()
	var memory Memory
	direct := map[string]bool{}
	for _, s := range curve {
		var apps []Candidate
		for i, load := range s.loads {
			id := string(rune('a' + i))
			apps = append(apps, Candidate{ID: id, Load: load, Direct: direct[id]})
		}
		appsBefore, memoryBefore := slices.Clone(apps), maps.Clone(memory)
		decided, next := Decide(memory, s.at, apps, links)
		require.Equal(t, appsBefore, apps)
		require.Equal(t, memoryBefore, memory)
		memory = next
		for _, m := range decided {
			require.NotEqual(t, direct[m.ID], m.Direct, "a move to where it is")
			require.Contains(t, m.Reason, "frames/s")
			direct[m.ID] = m.Direct
			if m.Direct {
				links, moves = links-1, append(moves, "+"+m.ID)
			} else {
				links, moves = links+1, append(moves, "-"+m.ID)
			}
			require.GreaterOrEqual(t, links, 0, "a link that is not free")
			times = append(times, s.at)
		}
	}
	return moves, times
}

type phase struct {
	lasts time.Duration
	loads []float64
}

// synthetic strings phases together, with each load off by up to the part noise.
func synthetic(seed uint64, noise float64, phases ...phase) (curve []sample) {
	random := rand.New(rand.NewPCG(seed, 0))
	for _, p := range phases {
		for range p.lasts / Interval {
			s := sample{at: time.Duration(len(curve)) * Interval}
			for _, load := range p.loads {
				s.loads = append(s.loads, load*(1+noise*(2*random.Float64()-1)))
			}
			curve = append(curve, s)
		}
	}
	return curve
}

func lasting(d time.Duration, loads ...float64) phase { return phase{d, loads} }

func TestPolicyOnSyntheticCurves(t *testing.T) {
	const long, burst = 20 * time.Second, 500 * time.Millisecond
	for name, c := range map[string]struct {
		links  int
		phases []phase
		moves  string
	}{
		"light load":                {1, []phase{lasting(long, 500, 0)}, ""},
		"no links":                  {0, []phase{lasting(long, 5e4)}, ""},
		"the busiest first":         {2, []phase{lasting(long, 5e3, 5e5, 5e4)}, "+b +c"},
		"load moves on":             {1, []phase{lasting(long, 5e4, 50, 50), lasting(long, 50, 5e4, 50), lasting(long, 50, 50, 5e4)}, "+a -a +b -b +c"},
		"an equal rival":            {1, []phase{lasting(long, 5e4, 0), lasting(long, 5e4, 5e4)}, "+a"},
		"a far busier rival":        {1, []phase{lasting(long, 1e4, 0), lasting(long, 1e4, 5e4)}, "+a -a +b"},
		"the weakest holder yields": {2, []phase{lasting(long, 5e4, 5e3, 0), lasting(long, 5e4, 5e3, 5e5)}, "+a +b -b +c"},
		"bursts":                    {1, []phase{lasting(burst, 5e4), lasting(burst, 0), lasting(burst, 5e4), lasting(burst, 0)}, ""},
		"a lull":                    {1, []phase{lasting(long, 5e4), lasting(4*time.Second, 0), lasting(long, 5e4)}, "+a"},
		"between the thresholds":    {1, []phase{lasting(long, 5e4), lasting(long, 400)}, "+a"},
		"idle":                      {1, []phase{lasting(long, 5e4), lasting(long, 10)}, "+a -a"},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(20) {
				moves, _ := replay(t, synthetic(seed, 0.3, c.phases...), c.links)
				require.Equal(t, c.moves, strings.Join(moves, " "), "seed %d", seed)
			}
		})
	}
}

func TestRivalsThatTakeTurnsAtBeingBusiestDoNotBlockEachOther(t *testing.T) {
	turns := slices.Repeat([]phase{lasting(Interval, 0, 5e4, 4e4), lasting(Interval, 0, 4e4, 5e4)}, 20)
	moves, _ := replay(t, synthetic(0, 0, turns...), 1)
	require.Regexp(t, `^\+[bc]$`, strings.Join(moves, " "))
	moves, _ = replay(t, synthetic(0, 0, append([]phase{lasting(time.Second, 5e4, 0, 0)}, turns...)...), 1)
	require.Regexp(t, `^\+a -a \+[bc]$`, strings.Join(moves, " "))
}

func TestPolicyMakesOnlyPossibleMovesAndSettles(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 1))
		var phases []phase
		for range 8 {
			p := lasting(time.Duration(random.IntN(3000)) * time.Millisecond)
			for range 6 {
				p.loads = append(p.loads, float64(int(1)<<random.IntN(20)))
			}
			phases = append(phases, p)
		}
		curve := synthetic(seed, 0, append(phases, lasting(20*time.Second, phases[0].loads...))...)
		_, times := replay(t, curve, 1+random.IntN(4))
		require.NotEmpty(t, times, "seed %d", seed)
		require.Less(t, slices.Max(times), curve[len(curve)-1].at-10*time.Second, "seed %d", seed)
	}
}

func readCurve(t *testing.T, path string) (curve []sample) {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		fields := strings.Fields(line)
		at, err := time.ParseDuration(fields[0] + "ms")
		require.NoError(t, err)
		s := sample{at, make([]float64, 3)}
		for _, field := range fields[1:] {
			id, load, _ := strings.Cut(field, "=")
			s.loads[id[0]-'a'], err = strconv.ParseFloat(load, 64)
			require.NoError(t, err)
		}
		curve = append(curve, s)
	}
	return curve
}

func TestPolicyOnRecordedCurves(t *testing.T) {
	curve := readCurve(t, "testdata/moving-load.txt")
	moves, times := replay(t, curve, 1)
	require.Equal(t, "+a -a +b -b +c -c", strings.Join(moves, " "))
	for app := range 3 {
		rise := curve[slices.IndexFunc(curve, func(s sample) bool { return s.loads[app] >= busyLoad })].at
		require.Less(t, times[2*app]-rise, 1500*time.Millisecond, moves[2*app])
	}
}

func ExampleDecide() {
	apps := []Candidate{{ID: "web", Load: 40000}, {ID: "cache", Load: 50, Direct: true}}
	_, memory := Decide(nil, 0, apps, 0)
	moves, _ := Decide(memory, time.Second, apps, 0)
	for _, m := range moves {
		fmt.Println(m.ID, "direct:", m.Direct)
	}
	// Output:
	// cache direct: false
	// web direct: true
}
