package volume

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/ext4/internal/extent"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

const journalMagic = "\xC0\x3B\x39\x98"

func (f fixture) mapping(n Node, logical uint64) extent.Mapping {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	in, err := f.load(n)
	require.NoError(f.t, err)
	m, err := f.extents.Map(in, logical)
	require.NoError(f.t, err)
	return m
}

func TestReplaysTheJournalsOfDebugfs(t *testing.T) {
	for _, c := range []struct{ features, open string }{
		{"metadata_csum", "jo -c -v 3"}, {"metadata_csum", "jo -c -v 2"}, {"^64bit", "jo -c -v 3"}, {"^64bit", "jo -c -v 2"},
		{"^metadata_csum", "jo"}, {"^metadata_csum,^64bit", "jo"}, {"^metadata_csum,^64bit", "jo -c"},
	} {
		t.Run(c.features+" "+c.open, func(t *testing.T) {
			const blocks = 100 // more than a descriptor with checksums holds
			want, logged := noise(1, blocks*kib), noise(2, blocks*kib)
			copy(logged[kib:], journalMagic)
			f := fresh(t, recipe{4 * mib, "-b 1024 -O " + c.features})
			n := f.create("file", want)
			m := f.mapping(n, 0)
			require.EqualValues(t, blocks, m.Count)
			require.NoError(t, f.Close())

			requests := []string{c.open, fmt.Sprintf("jw -b %d-%d %s", m.Start, m.End()-2, localFile(t, logged))}
			// debugfs counts a revoke block in a checksum of version 1, and Linux does not.
			if c.open != "jo -c" {
				requests = append(requests, fmt.Sprintf("jw -r %d", m.Start+2))
				copy(logged[2*kib:3*kib], want[2*kib:])
			}
			requests = append(requests, fmt.Sprintf("jw -c -b %d %s", m.End()-1, localFile(t, logged)), "jc")
			copy(want[:(blocks-1)*kib], logged)
			d := e2fs.Save(t, f.dev).Edit(requests...).Load()

			mount(t, d, Options{ReadOnly: true}).holds(n, want)
			require.Zero(t, d.Counts().Writes)
			f = mount(t, d, Options{})
			f.holds(n, want)
			f.finish()
		})
	}
}

func TestBlockThatLooksLikeTheJournalsOwnIsEscaped(t *testing.T) {
	f := fresh(t, small1K)
	target := journalMagic + string(bytes.Repeat([]byte("x"), 100))
	link, err := f.Make(f.Root(), "link", Template{Mode: fs.ModeSymlink, Target: target})
	require.NoError(t, err)
	require.NoError(t, f.Sync())
	for _, f := range []fixture{mount(t, f.dev.Clone(), Options{}), mount(t, replayedByE2fsck(t, f.dev), Options{})} {
		got, err := f.Readlink(link.Node)
		require.NoError(t, err)
		require.Equal(t, target, got)
	}
}

func TestReplaySparesDataInFormerMetadata(t *testing.T) {
	f := fresh(t, small1K)
	block := f.mapping(f.make(f.Root(), "dir", fs.ModeDir), 0).Start
	require.NoError(t, f.Sync())
	require.NoError(t, f.Rmdir(f.Root(), "dir"))
	f.alloc.Cursor = block
	require.NotEqual(t, block, f.mapping(f.create("early", noise(1, kib)), 0).Start, "freed, but not committed")
	require.NoError(t, f.Sync())
	f.alloc.Cursor = block
	n := f.create("late", noise(2, kib))
	require.Equal(t, block, f.mapping(n, 0).Start)
	require.NoError(t, f.Sync())
	mount(t, f.dev.Clone(), Options{}).holds(n, noise(2, kib))
	mount(t, replayedByE2fsck(t, f.dev), Options{}).holds(n, noise(2, kib))
}

func TestLogWrapsAround(t *testing.T) {
	f := fresh(t, small1K)
	n, want := f.create("log", nil), noise(1, 700*10)
	for i := range 700 { // each commit takes three blocks or more, of 1023
		f.put(n, want[10*i:][:10], int64(10*i))
		require.NoError(t, f.SyncData(n))
		if i%20 == 0 {
			mount(t, f.dev.Crash(uint64(i)), Options{ReadOnly: true}).holds(n, want[:10*i+10])
		}
	}
	mount(t, replayedByE2fsck(t, f.dev), Options{}).holds(n, want)
}

func TestDamagedLogIsNotReplayed(t *testing.T) {
	f := fresh(t, small1K)
	for _, name := range []string{"one", "two"} {
		f.create(name, nil)
		require.NoError(t, f.Sync())
	}
	image := f.dev.Image()
	for what, at := range map[string]int{
		"a descriptor": bytes.Index(image, []byte(journalMagic+"\x00\x00\x00\x01")) + 900,
		"a commit":     bytes.Index(image, []byte(journalMagic+"\x00\x00\x00\x02")) + 0x10,
		"a copy":       bytes.Index(image, []byte("\x03\x01two")) + 2,
	} {
		d := f.dev.Clone()
		flip(t, d, int64(at))
		d.SetHook(func(op faultdisk.Op, off int64, size int) error {
			require.True(t, op != faultdisk.Write || isSuperblock(d, off, size), "only the damage is marked")
			return nil
		})
		_, err := Open(d, Options{})
		require.ErrorIs(t, err, ErrDamaged, what)
	}
}

func TestOlderVolumesTransactionsAreNotReplayed(t *testing.T) {
	for _, features := range []string{"metadata_csum", "^metadata_csum"} {
		// The same UUID is the harder case, and is what a script that builds images repeatably gives.
		for _, uuid := range []string{"", " -U random"} {
			r := recipe{4 * mib, "-b 1024 -O " + features}
			fill := func(f fixture, prefix string, count int) {
				for i := range count {
					require.NoError(t, f.SyncNode(f.create(fmt.Sprint(prefix, i), []byte(prefix))))
				}
			}
			old := fresh(t, r)
			fill(old, "old", 80)
			again := e2fs.Save(t, old.dev).Format(strings.Fields(r.args + uuid + " -E nodiscard,lazy_journal_init=1")...)
			for _, count := range []int{10, 50} { // before and after small commits change the journal's format
				f := mount(t, again.Load(), Options{})
				fill(f, "new", count)
				require.Equal(t, f.tree(), mount(t, replayedByE2fsck(t, f.dev), Options{}).tree())
				crashed := mount(t, f.dev.Crash(1), Options{})
				require.Equal(t, f.tree(), crashed.tree())
				crashed.finish()
			}
		}
	}
}

// A log that was written without a jump in its numbers can run on into an older volume's.
func TestSmallCommitsUnderAnotherUUIDEndTheLog(t *testing.T) {
	f := fresh(t, small1K)
	f.startDataJournal()
	require.NoError(t, f.SyncNode(f.create("file", nil)))
	require.Len(t, mount(t, f.dev.Clone(), Options{}).tree(), 1)
	const uuidAt = 0x30
	flip(t, f.dev, int64(bytes.Index(f.dev.Image(), []byte(journalMagic+"\x00\x00\x00\x04")))+uuidAt)
	require.Empty(t, mount(t, f.dev, Options{}).tree())
}

func TestOrphansAreDeletedAfterACrash(t *testing.T) {
	f := fresh(t, small1K)
	empty := f.Usage()
	var nodes []Node
	for i := range 4 {
		n := f.create(fmt.Sprint(i), noise(1, 50*kib))
		require.NoError(t, f.Hold(n))
		require.NoError(t, f.Unlink(f.Root(), fmt.Sprint(i)))
		nodes = append(nodes, n)
	}
	require.NoError(t, f.Release(nodes[1]))
	require.Equal(t, syscall.ESTALE, f.Hold(nodes[1]))
	f.holds(nodes[0], noise(1, 50*kib))
	require.Equal(t, syscall.ENOENT, f.Link(nodes[0], f.Root(), "back"))
	require.NoError(t, f.Sync())

	after := mount(t, f.dev.Clone(), Options{})
	require.Equal(t, empty, after.Usage())
	require.Equal(t, syscall.ESTALE, after.Hold(nodes[0]))
	after.finish()
	f.finish()
}

func TestOrphanFileIsEmptied(t *testing.T) {
	f := fresh(t, recipe{4 * mib, "-b 1024 -O orphan_file"})
	cut, gone := f.create("cut", noise(1, 9*kib)), f.create("gone", noise(2, 9*kib))
	free := f.Usage().FreeBytes
	// What Linux leaves when it crashes in a truncation and with a deleted file open.
	f.mu.Lock()
	require.NoError(t, f.updateUnlocking(func() error {
		root, _ := f.inodes.Load(layout.RootInode)
		p, in, _ := f.dirs.Lookup(root, "gone")
		f.dirs.Remove(root, p)
		f.inodes.Edit(in)
		in.SetLinks(0)
		in, _ = f.load(cut)
		f.inodes.Edit(in)
		in.SetSize(kib)
		file, _ := f.inodes.Load(f.cache.Super().OrphanFileInode())
		m, _ := f.extents.Map(file, 1)
		b, err := f.cache.Get(m.Start, file.Role(metacache.OrphansUse), nil)
		f.cache.Edit(b)
		binary.LittleEndian.PutUint32(b.Data[8:], cut.Ino)
		binary.LittleEndian.PutUint32(b.Data[40:], gone.Ino)
		f.cache.EditSuper().SetROCompat(f.geo.ROCompat | layout.OrphanPresent)
		return err
	}))
	f.mu.Unlock()
	require.NoError(t, f.Sync())

	after := mount(t, f.dev.Clone(), Options{})
	require.NoError(t, after.ReadOnlyReason())
	require.Equal(t, free+17*kib, after.Usage().FreeBytes)
	after.finish()
}
