package volume

import (
	"bytes"
	"flag"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

var (
	cutsFlag  = flag.Int("cuts", 120, "power cuts to simulate")
	fsckEvery = flag.Int("fsck-every", 10, "run e2fsck after one in so many power cuts")
	firstSeed = flag.Uint64("seed", 1, "first seed of the power cuts")
)

// A cut is a disk after a crash between two states of a workload.
type cut struct {
	disk          *faultdisk.Disk
	after, before int
}

// cutAtRandom collects what crashes would leave, before one in so many writes
// and flushes. The function that it returns ends that.
func cutAtRandom(d *faultdisk.Disk, seed uint64, every int, progress *atomic.Int64) func() []cut {
	var mu sync.Mutex
	var cuts []cut
	random := rand.New(rand.NewPCG(seed, 2))
	d.SetHook(func(op faultdisk.Op, _ int64, _ int) error {
		mu.Lock()
		defer mu.Unlock()
		if op != faultdisk.Read && random.IntN(every) == 0 {
			after := int(progress.Load())
			cuts = append(cuts, cut{d.Crash(random.Uint64()), after, int(progress.Load()) + 1})
		}
		return nil
	})
	return func() []cut {
		d.SetHook(nil)
		mu.Lock()
		defer mu.Unlock()
		return cuts
	}
}

// survived requires the names of one state that the cut allows, and in each
// byte a value that it has had since it was last synced.
func (w *workload) survived(f fixture, c cut) {
	known, names := w.history[c.after], f.tree()
	possible := w.history[:min(len(w.history), c.before+1)]
	require.True(w.t, slices.ContainsFunc(possible[known.durable:], func(s state) bool { return maps.Equal(s.names, names) }),
		"the names are those of no state from %d to %d", known.durable, c.before)
	for name, n := range names {
		since := 0
		for _, s := range w.history[:c.after+1] {
			since = max(since, s.files[n].durable)
		}
		var versions [][]byte
		for _, s := range possible[since:] {
			if file, ok := s.files[n]; ok {
				versions = append(versions, file.data)
			}
		}
		if versions == nil {
			require.False(w.t, f.attrOf(n).Mode.IsRegular())
			continue
		}
		requireMixOf(w.t, name, f.contents(n), versions)
	}
}

func requireMixOf(t testing.TB, name string, got []byte, versions [][]byte) {
	if slices.ContainsFunc(versions, func(v []byte) bool { return bytes.Equal(v, got) }) {
		return
	}
	versions = slices.CompactFunc(versions, bytes.Equal)
	require.True(t, slices.ContainsFunc(versions, func(v []byte) bool { return len(v) <= len(got) }), "%s is too short", name)
	require.True(t, slices.ContainsFunc(versions, func(v []byte) bool { return len(v) >= len(got) }), "%s is too long", name)
	for i, b := range got {
		if !slices.ContainsFunc(versions, func(v []byte) bool { return i < len(v) && v[i] == b || i >= len(v) && b == 0 }) {
			require.Failf(t, "a byte was lost, or is stale", "%s has %#x at %d", name, b, i)
		}
	}
}

func TestPowerCuts(t *testing.T) {
	recipes := []recipe{small1K, small4K, {2 * mib, "-b 1024 -N 64"}, {4 * mib, "-b 1024 -g 512 -O ^metadata_csum,uninit_bg,^64bit"}}
	var done, inReplay, checked int
	for seed := *firstSeed; done < *cutsFlag; seed++ {
		d := recipes[seed%uint64(len(recipes))].disk(t)
		w := newWorkload(mount(t, d, Options{CacheBytes: 1}), seed)
		if seed%3 == 0 {
			w.startDataJournal()
		}
		w.small = seed%3 == 0 && seed%9 != 0
		var progress atomic.Int64
		cuts := cutAtRandom(d, seed, 30, &progress)
		for range 20 + w.random.IntN(700) {
			w.call()
			progress.Add(1)
		}
		require.NoError(t, w.Close())

		for _, c := range cuts() {
			if done++; done%3 == 0 {
				c.disk, inReplay = cutInReplay(t, c.disk, uint64(done)), inReplay+1
			}
			if done%4 == 0 {
				w.survived(mount(t, c.disk, Options{ReadOnly: true}), c)
				require.Zero(t, c.disk.Counts().Writes)
			}
			judged := done%*fsckEvery == 0
			if judged {
				w.survived(mount(t, replayedByE2fsck(t, c.disk), Options{ReadOnly: true}), c)
			}
			f := mount(t, c.disk, Options{})
			require.NoError(t, f.ReadOnlyReason(), "seed %d", seed)
			w.survived(f, c)
			require.NoError(t, f.Close())
			if judged {
				e2fs.Check(t, c.disk)
				checked++
			}
		}
	}
	t.Logf("%d cuts, %d of them followed by another during recovery; %d replayed and checked by e2fsck too", done, inReplay, checked)
}

// cutInReplay crashes once more, somewhere in opening and closing the volume.
func cutInReplay(t testing.TB, d *faultdisk.Disk, seed uint64) *faultdisk.Disk {
	cuts := cutAtRandom(d, seed, 2, new(atomic.Int64))
	require.NoError(t, mount(t, d, Options{}).Close())
	all := append(cuts(), cut{disk: d.Crash(seed)})
	return all[rand.New(rand.NewPCG(seed, 3)).IntN(len(all))].disk
}

// harmless matches what e2fsck says of any crash. The superblock's totals are only kept up at Close.
var harmless = regexp.MustCompile(`^(\s*$|Fix\? yes|e2fsck |Pass |(Clearing|Truncating) orphaned|Free (blocks|inodes) count wrong \(|` +
	`Inode \d+ extent tree .* could be|.*(recovering journal|WAS MODIFIED|contiguous\)))`)

// replayedByE2fsck has e2fsck replay the journal and clean up orphans, after which nothing else may be wrong.
func replayedByE2fsck(t testing.TB, d *faultdisk.Disk) *faultdisk.Disk {
	super, err := readSuper(d.Clone())
	require.NoError(t, err)
	if !super.ChecksumOK() { // e2fsck would turn to a backup, as it would after Linux
		return d.Clone()
	}
	image := e2fs.Save(t, d)
	defer image.Remove()
	output, status := image.Run("e2fsck", "-fy")
	require.LessOrEqual(t, status, 1, output)
	for line := range bytes.Lines([]byte(output)) {
		if !harmless.Match(line) {
			require.Fail(t, "e2fsck found more than a crash may leave", output)
		}
	}
	return image.Load()
}
