package volume

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4/internal/e2fs"
	"github.com/duet/duet/internal/testkit/faultdisk"
)

// whyUnwritable is why a disk cannot be written, or nil.
func whyUnwritable(d *faultdisk.Disk) error {
	v, err := Open(d, Options{})
	if err != nil {
		return err
	}
	return cmp.Or(v.ReadOnlyReason(), v.Close())
}

func TestAdviceInErrorsWorks(t *testing.T) {
	for _, c := range []struct {
		mke2fs, debugfs string
		keepsFiles      bool
	}{
		{"-O quota", "", true}, {"-O quota,project", "", true}, {"", "feature read-only", true}, {"-O ^has_journal", "", true},
		{"-O ^has_journal", "feature has_journal\nssv journal_uuid random", true},
		{"", "ssv state 3", true}, {"", "feature mmp", true}, {"", "sif <2> mode 0", false},
		{"-O verity", "", false}, {"-O quota,verity", "", false}, {"-O ea_inode", "", false}, {"-O inline_data", "", false},
		{"-t ext3", "", false}, {"-b 8192", "", false},
	} {
		t.Run(c.mke2fs+c.debugfs, func(t *testing.T) {
			image := e2fs.Format(t, 16*mib, strings.Fields(c.mke2fs)...).Edit("mkdir kept", c.debugfs)
			err := whyUnwritable(image.Load())
			require.Error(t, err)
			f := mount(t, image.Follow(err).Load(), Options{})
			require.NoError(t, f.ReadOnlyReason(), err)
			require.Equal(t, c.keepsFiles, len(f.tree()) == 1)
			f.create("new", noise(1, 100))
			f.finish()
		})
	}
	t.Run("blocks smaller than the device's", func(t *testing.T) {
		d := small1K.disk(t)
		d.SetBlockSize(4096)
		d = e2fs.Save(t, faultdisk.New(16*mib)).Follow(whyUnwritable(d)).Load()
		d.SetBlockSize(4096)
		require.NoError(t, whyUnwritable(d))
	})
	t.Run("a blank disk", func(t *testing.T) {
		blank := faultdisk.New(16 * mib)
		require.NoError(t, whyUnwritable(e2fs.Save(t, blank).Follow(whyUnwritable(blank)).Load()))
	})
}

// The manual advises these two commands.
func TestE2fsckConvertsBlockPointersAndIndexesDirectories(t *testing.T) {
	requests := []string{"write " + localFile(t, noise(1, 30*kib)) + " old", "mkdir dir"}
	for i := range 20 {
		requests = append(requests, fmt.Sprintf("mkdir dir/%d%s", i, strings.Repeat("n", 200)))
	}
	image := e2fs.Format(t, 4*mib, "-t", "ext3").Edit(append(requests, "feature extent")...)
	f := mount(t, image.Load(), Options{})
	require.Equal(t, syscall.EPERM, f.Unlink(f.Root(), "old"))
	require.Contains(t, string(image.Ask("stat dir")), "Flags: 0x0\n")

	for _, args := range [][]string{{"-fy", "-E", "bmap2extent"}, {"-fyD"}} {
		output, status := image.Run("e2fsck", args...)
		require.LessOrEqual(t, status, 1, output)
	}
	require.Contains(t, string(image.Ask("stat dir")), "Flags: 0x81000\n")
	f = mount(t, image.Load(), Options{})
	require.NoError(t, f.Unlink(f.Root(), "old"))
	f.finish()
}
