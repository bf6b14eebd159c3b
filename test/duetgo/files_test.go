//go:build linux

package duetgo

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testenv"
)

var pathSeeds = flag.Int("path-seeds", 3, "how many series of random calls on paths to compare with Linux")

// A mountRig runs the program in testdata/files in a folder top, with a volume at top/data.
type mountRig struct {
	*project
	program, top, data, image string
}

func newMountRig(t *testing.T, program string) mountRig {
	p := emptyProject(t)
	dir, err := filepath.EvalSymlinks(p.dir)
	require.NoError(t, err)
	r := mountRig{p, program, dir + "/top", dir + "/top/data", testdisk.Format(t, 64<<20, 4096)}
	require.NoError(t, os.Mkdir(r.top, 0o755))
	return r
}

func (r mountRig) onVolume(mode string, args ...string) *exec.Cmd {
	cmd := r.command(r.program, append([]string{mode, r.top}, args...)...)
	cmd.Env = append(cmd.Env, "DUET_MOUNT="+r.data+"=file:"+r.image)
	return cmd
}

// onLinux makes top/data a mount of the kernel's, and leaves top empty again.
func (r mountRig) onLinux(mode string, args ...string) string {
	testenv.NeedRoot(r.t)
	require.NoError(r.t, os.Mkdir(r.data, 0o755))
	cmd := r.command(r.program, append([]string{mode, r.top}, args...)...)
	cmd.Env, cmd.SysProcAttr = append(cmd.Env, "BIND=1"), &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	out := r.run(cmd)
	require.NoError(r.t, os.RemoveAll(r.top))
	require.NoError(r.t, os.Mkdir(r.top, 0o755))
	return out
}

// assertSameAs runs the program on the volume, which it must leave sound.
func (r mountRig) assertSameAs(linux, mode string, args ...string) {
	before := namesIn(r.data)
	out, err := r.onVolume(mode, args...).Output()
	if exit, failed := err.(*exec.ExitError); failed { //nolint:errorlint // never wrapped
		r.t.Errorf("%v: %s", err, exit.Stderr)
	}
	if want, got := strings.Split(linux, "\n"), strings.Split(string(out), "\n"); linux != string(out) {
		first := 0
		for first < min(len(want), len(got)) && want[first] == got[first] {
			first++
		}
		require.Equal(r.t, want[first:min(first+40, len(want))], got[first:min(first+40, len(got))])
	}
	assert.Equal(r.t, before, namesIn(r.data), "the kernel's folder")
	testdisk.Check(r.t, r.image)
}

func namesIn(dir string) string { return fmt.Sprint(os.ReadDir(dir)) }

func TestVolumes(t *testing.T) {
	t.Parallel()
	p := emptyProject(t)
	require.NoError(t, os.CopyFS(p.dir, os.DirFS("testdata/files")))
	p.write("go.mod", "module files\n\ngo 1.26\n")
	p.run(p.duetGo("build"))
	for name, test := range map[string]func(*testing.T, mountRig){
		"calls are answered as by Linux":  testCalls,
		"what cannot work fails":          testLimits,
		"a program starts on its volume":  testStartOnVolume,
		"the folders above need not be":   testMissingParents,
		"a wrong setting names its cause": testWrongMounts,
	} {
		t.Run(name, func(t *testing.T) { test(t, newMountRig(t, p.path("files"))) })
	}
	for seed := range *pathSeeds {
		t.Run(fmt.Sprint("paths lead where they do on Linux ", seed), func(t *testing.T) { testPaths(t, newMountRig(t, p.path("files")), seed) })
	}
}

func testCalls(t *testing.T, r mountRig) {
	linux := r.onLinux("calls")
	require.Contains(t, linux, "boundary: [invalid cross-device link")
	r.assertSameAs(linux, "calls")
}

// testPaths has the kernel's folder missing, empty or holding files, since each takes another way through the handlers.
func testPaths(t *testing.T, r mountRig, seed int) {
	args := []string{fmt.Sprint(seed), "3000"}
	linux := r.onLinux("paths", args...)
	require.Greater(t, strings.Count(linux, "[<nil>"), 200, "calls that succeed")
	if hidden := []string{"", "data", "data/a/b"}[seed%3]; hidden != "" {
		require.NoError(t, os.MkdirAll(filepath.Join(r.top, hidden), 0o755))
	}
	r.assertSameAs(linux, "paths", args...)
}

func testLimits(t *testing.T, r mountRig) {
	testenv.NeedRoot(t)
	require.NoError(t, os.Mkdir(r.data, 0o755))
	var log strings.Builder
	cmd := r.onVolume("limits")
	cmd.Env[len(cmd.Env)-1] += ";" + r.top + "/other=file:" + testdisk.Format(t, 4<<20, 1024) + "?readonly"
	cmd.Stderr = &log
	out, err := cmd.Output()
	require.NoError(t, err, log.String())
	for _, line := range []string{
		"mmap: [no such device]\nmmap: [no such device]\n",
		"tmpfile: [operation not supported operation not supported]\n",
		"socket: [operation not permitted]\n",
		"above: [device or resource busy <nil> device or resource busy]\n",
		"other volume: [invalid cross-device link read-only file system 1]\n",
		"inotify: [operation not supported]\n",
		"true fork/exec " + r.data + "/script: operation not supported: the executable is on a volume",
		"the child's working directory is on a volume",
		"a file for the child is on a volume",
		"\nchild: [exit status 1]\nrelative child: [exit status 1]\n",
		"allocations: [0]\n",
	} {
		assert.Contains(t, string(out), line)
	}
	assert.Equal(t, 1, strings.Count(log.String(), "duet: mmap of a file on a volume"), log.String())
	assert.Equal(t, "[] <nil>", namesIn(r.data))
}

func testStartOnVolume(t *testing.T, r mountRig) {
	require.NoError(t, os.Mkdir(r.data, 0o755))
	for run := range 2 {
		cmd := r.onVolume("relative")
		cmd.Dir = r.data
		assert.Contains(t, r.run(cmd), fmt.Sprintf("runs: [%d <nil> %s]\n", run, r.data))
	}
	assert.Equal(t, "[] <nil>", namesIn(r.data))
	testdisk.With(t, r.image, func(fsys *ext4.FS) {
		runs, err := fsys.ReadFile("runs")
		require.NoError(t, err)
		assert.Equal(t, "xx", string(runs))
	})
}

func testMissingParents(t *testing.T, r mountRig) {
	r.top += "/not/there"
	r.data = r.top + "/data"
	assert.Contains(t, r.run(r.onVolume("parent")), "parent: [<nil> <nil> <nil> directory not empty]\n")
	assert.NoDirExists(t, r.data)
}

func testWrongMounts(t *testing.T, r mountRig) {
	for value, cause := range map[string]string{
		"data=file:x":                  "write it like /data=file:disk.img",
		"/=file:x":                     "choose a folder such as /data",
		"/a=file:x;/a/b=file:y":        "/a and /a/b overlap",
		"/a=file:/a/x":                 "keep the image outside that folder",
		r.data + "=file:missing.img":   "missing.img: no such file or directory",
		r.data + "=file:" + r.program:  "its volume cannot be opened",
		r.data + "=floppy://somewhere": "unknown scheme",
	} {
		cmd := r.onVolume("limits")
		cmd.Env = append(cmd.Env, "DUET_MOUNT="+value)
		assert.Contains(t, r.fail(cmd), cause)
		assert.NoDirExists(t, r.data)
	}
}
