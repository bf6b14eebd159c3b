package volume

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/directory"
	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

func longName(i int) string { return fmt.Sprint(i, strings.Repeat("ü", i%120)) }

func (f fixture) indexDepth(n Node) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	dir, err := f.load(n)
	require.NoError(f.t, err)
	if dir.Flags()&layout.Indexed == 0 {
		return 0
	}
	m, err := f.extents.Map(dir, 0)
	require.NoError(f.t, err)
	root, err := f.cache.Get(m.Start, dir.Role(metacache.IndexRootUse), nil)
	require.NoError(f.t, err)
	return layout.IndexRoot(root.Data).Levels()
}

func (f fixture) link(n, dir Node, name string) {
	if err := f.Link(n, dir, name); err != nil {
		require.NoError(f.t, err, name)
	}
}

func TestEveryHashAgreesWithE2fsck(t *testing.T) {
	for _, hash := range []string{"legacy", "half_md4", "tea"} {
		for flags, sign := range map[int]string{1: "signed", 2: "unsigned"} {
			t.Run(hash+" "+sign, func(t *testing.T) {
				const names = 2000
				image := e2fs.Save(t, small1K.disk(t)).Edit("ssv def_hash_version "+hash, fmt.Sprint("ssv flags ", flags))
				f := mount(t, image.Load(), Options{CacheBytes: 1})
				file, dir := f.create("file", nil), f.make(f.Root(), "dir", fs.ModeDir|0o755)
				for i := range names {
					f.link(file, dir, longName(i))
				}
				require.Equal(t, 2, f.indexDepth(dir))
				f.finish()

				// An index that e2fsck built serves as well.
				image = e2fs.Save(t, f.dev)
				output, status := image.Run("e2fsck", "-fyD")
				require.LessOrEqual(t, status, 1, output)
				f = mount(t, image.Load(), Options{})
				require.Len(t, f.tree(), names+2)
				for i := range names {
					require.Equal(t, syscall.ENOTEMPTY, f.Rmdir(f.Root(), "dir"))
					require.NoError(t, f.Unlink(dir, longName(i)))
				}
				require.NoError(t, f.Rmdir(f.Root(), "dir"))
				f.finish()
			})
		}
	}
}

// collidingNames finds pairs with one hash, by the birthday paradox.
func collidingNames(geo *layout.Geometry, prefix string) (pairs [][2]string) {
	seen, random := map[uint32]string{}, rand.New(rand.NewPCG(1, 1))
	for len(pairs) < 20 {
		name := fmt.Sprintf("%s%x", prefix, random.Uint64())
		hash := geo.Hash(geo.DefaultHash, []byte(name))
		if other, ok := seen[hash]; ok {
			pairs = append(pairs, [2]string{other, name})
		}
		seen[hash] = name
	}
	return pairs
}

func TestNamesWithOneHashSpanLeaves(t *testing.T) {
	f := mount(t, e2fs.Save(t, small1K.disk(t)).Edit("ssv def_hash_version legacy").Load(), Options{})
	file, dir := f.create("file", nil), f.make(f.Root(), "dir", fs.ModeDir|0o755)
	// With names this long a leaf holds three, so that splits part many of the pairs.
	prefix := strings.Repeat("p", 239)
	var names []string
	for _, pair := range collidingNames(f.geo, prefix) {
		names = append(names, pair[:]...)
	}
	for _, name := range names {
		f.link(file, dir, name)
	}

	var listed []string
	for cookie, more := uint64(directory.DotDotCookie), true; more; {
		more = false
		require.NoError(t, f.ReadDir(dir, cookie, func(e Entry) bool {
			listed, cookie, more = append(listed, e.Name), e.Cookie, true
			return false
		}))
	}
	require.ElementsMatch(t, names, listed)
	for _, name := range names {
		require.Equal(t, syscall.EEXIST, f.Link(file, dir, name))
	}
	f.finish()
	require.Regexp(t, `Hash 0x[0-9a-f]{7}[13579bdf]`, string(e2fs.Save(t, f.dev).Ask("htree dir")))
}

func TestListingSurvivesChanges(t *testing.T) {
	for _, c := range []struct {
		recipe
		names int
	}{{small1K, 10}, {small1K, 300}, {recipe{4 * mib, "-b 1024 -O ^dir_index"}, 300}} {
		f := fresh(t, c.recipe)
		file, dir := f.create("file", nil), f.make(f.Root(), "dir", fs.ModeDir|0o755)
		want := []string{".", ".."}
		for i := range c.names {
			want = append(want, fmt.Sprint("stays-", i))
			f.link(file, dir, want[len(want)-1])
		}
		var listed []string
		for cookie, more, added := uint64(0), true, 0; more; {
			more = false
			require.NoError(t, f.ReadDir(dir, cookie, func(e Entry) bool {
				require.Greater(t, e.Cookie, cookie)
				listed, cookie, more = append(listed, e.Name), e.Cookie, true
				return len(listed)%3 != 0
			}))
			for i := 0; i < 8 && added < 800; i, added = i+1, added+1 {
				f.link(file, dir, longName(added))
				if added%2 == 1 {
					require.NoError(t, f.Unlink(dir, longName(added-1)))
				}
			}
		}
		require.ElementsMatch(t, want, slices.DeleteFunc(listed, func(name string) bool { return name[0] >= '0' && name[0] <= '9' }))
		f.finish()
	}
}

func TestFullIndex(t *testing.T) {
	for features, levels := range map[string]int{"^large_dir": 2, "large_dir": 3} {
		f := fresh(t, recipe{32 * mib, "-b 1024 -J size=1 -O " + features})
		file, dir := f.create("file", nil), f.make(f.Root(), "dir", fs.ModeDir|0o755)
		var err error
		for i := 0; err == nil && f.indexDepth(dir) < 3; i++ {
			err = f.Link(file, dir, fmt.Sprintf("%0255d", i))
		}
		require.Equal(t, levels, f.indexDepth(dir))
		if levels == 2 {
			require.Equal(t, syscall.ENOSPC, err)
		}
		f.finish()
	}
}

func BenchmarkLookup(b *testing.B) {
	for _, count := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			f := fresh(b, recipe{128 * mib, "-b 4096 -N 110000"})
			defer f.Close()
			dir, names := f.make(f.Root(), "dir", fs.ModeDir), make([]string, count)
			for i := range names {
				names[i] = fmt.Sprintf("file-%07d", i)
				f.make(dir, names[i], 0o644)
			}
			require.NoError(b, f.Sync())
			for b.Loop() {
				if _, err := f.Lookup(dir, names[rand.IntN(count)]); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
