//go:build dpdk && linux && cgo

package dpdk

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestEALArgs(t *testing.T) {
	var cpus unix.CPUSet
	cpus.Set(2)
	cpus.Set(200)
	const (
		lcores = "duet --lcores=0@(2,200) "
		always = "--file-prefix=p --no-telemetry --log-level=error --allow=" + noDevice
	)
	for _, c := range []struct {
		extra string
		huge  bool
		want  string
	}{
		{"", false, lcores + always + " --no-huge --no-shconf -m 512"},
		{"", true, lcores + always + " --in-memory -m 64"},
		{"--no-huge -m1024", true, lcores + always + " --no-shconf --no-huge -m1024"},
		{"--huge-dir /h", false, lcores + always + " --no-shconf -m 64 --huge-dir /h"},
		{"-l 3 --socket-mem=0,512", false, "duet " + always + " --in-memory -l 3 --socket-mem=0,512"},
	} {
		assert.Equal(t, c.want, strings.Join(ealArgs(strings.Fields(c.extra), &cpus, "p", needs{}, c.huge), " "))
	}
}

func TestSmallPagesForAPCIDeviceFitVFIOsMappings(t *testing.T) {
	const pagesPerMiB, defaultEntryLimit = 256, 65535
	args := ealArgs(nil, &unix.CPUSet{}, "p", needs{pinned: true}, false)
	size, err := strconv.Atoi(args[slices.Index(args, "-m")+1])
	require.NoError(t, err)
	assert.LessOrEqual(t, size*pagesPerMiB, defaultEntryLimit)
}

func TestFreeHugePagesOfEverySizeCount(t *testing.T) {
	sysfs := t.TempDir()
	assert.Zero(t, hugeMiB(sysfs, freePages))
	for size, free := range map[string]string{"hugepages-2048kB": "10\n", "hugepages-1048576kB": "1\n"} {
		dir := filepath.Join(sysfs, "kernel/mm/hugepages", size)
		require.NoError(t, os.MkdirAll(dir, 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "free_hugepages"), []byte(free), 0o644))
	}
	assert.Equal(t, 1044, hugeMiB(sysfs, freePages))
}
