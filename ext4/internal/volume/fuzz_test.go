package volume

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

// A fuzzBase is a sound volume, and where in it a patch can matter.
type fuzzBase struct {
	disk *faultdisk.Disk
	// lines are the offsets of the stretches of lineSize bytes that are read, and are neither zeroes nor file contents.
	lines []int64
}

const lineSize = 16

func newFuzzBase(t testing.TB, d *faultdisk.Disk) fuzzBase {
	probe, image, lines := d.Clone(), d.Image(), map[int64]bool{}
	probe.SetHook(func(op faultdisk.Op, off int64, size int) error {
		for at := off; op == faultdisk.Read && at < off+int64(size); at += lineSize {
			line := image[at:][:lineSize]
			if zeroes := bytes.Count(line, []byte{0}); zeroes > 1 && zeroes < lineSize {
				lines[at] = true
			}
		}
		return nil
	})
	_ = exercise(mount(t, probe, Options{}).Volume) // ext2 refuses the writes
	return fuzzBase{d, slices.Sorted(maps.Keys(lines))}
}

// fuzzBases mostly lack checksums, which would reject a patch before it reached any other check.
func fuzzBases(t testing.TB) (bases []fuzzBase) {
	for _, features := range []string{"^metadata_csum", "^metadata_csum,^64bit,meta_bg,^resize_inode", "metadata_csum,orphan_file"} {
		f := populated(t, recipe{2 * mib, "-b 1024 -g 1024 -N 64 -O " + features})
		held := f.create("held", noise(1, 3*kib))
		require.NoError(t, f.Hold(held))
		require.NoError(t, f.Unlink(f.Root(), "held"))
		require.NoError(t, f.Unlink(f.Root(), "long"))
		require.NoError(t, f.Sync())
		crashed := f.dev.Clone()
		require.NoError(t, f.Close())
		more := e2fs.Save(t, f.dev).Edit("symlink long "+longName(60), "ea_set file user.a "+strings.Repeat("v", 300), "fallocate file 1 9")
		bases = append(bases, newFuzzBase(t, crashed), newFuzzBase(t, more.Load()))
	}
	ext2 := e2fs.Format(t, mib, "-t", "ext2", "-N", "32", "-O", "^filetype").
		Edit("mkdir dir", "write "+localFile(t, bytes.Repeat([]byte("x"), 600*kib))+" file", "symlink long "+longName(60))
	return append(bases, newFuzzBase(t, ext2.Load()))
}

// FuzzVolume takes four bytes for each byte to patch: which line, where in it, and the value.
func FuzzVolume(f *testing.F) {
	bases := fuzzBases(f)
	random := rand.New(rand.NewPCG(1, 1))
	for i := range 30 * len(bases) {
		f.Add(uint8(i%len(bases)), noise(random.Uint64(), 4*(1+i%3)))
	}
	f.Fuzz(func(t *testing.T, which uint8, patches []byte) {
		base := bases[int(which)%len(bases)]
		d := base.disk.Clone()
		for ; len(patches) >= 4; patches = patches[4:] {
			line := base.lines[(int(patches[0])<<8|int(patches[1]))%len(base.lines)]
			patch(t, d, line+int64(patches[2]%(2*lineSize)), func(b *byte) { *b = patches[3] })
		}
		v, err := openWithoutTimer(d, Options{CacheBytes: 1})
		if err == nil {
			forbidWritesAfterFault(t, v, d)
			_ = exercise(v)
		}
	})
}
