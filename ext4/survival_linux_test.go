package ext4_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/internal/finisher/launch"
	"github.com/duet/duet/internal/testkit/dyingwriter"
	"github.com/duet/duet/internal/testkit/testdisk"
	"github.com/duet/duet/internal/testkit/testenv"
)

var kills = flag.Int("kills", 1, "how many more times to kill a writer, on each kind of device")

func TestWritesOutliveTheProgram(t *testing.T) {
	t.Parallel()
	for _, options := range []string{"", "?io=plain"} {
		image := testdisk.Format(t, 16<<20, 4096)
		dyingwriter.RunEach(t, dyingwriter.Trial{URL: "file:" + image + options}, *kills)
		testdisk.Check(t, image)
	}
}

// The lease holds e2fsck back until the finisher has left the volume clean.
func TestToolThatStartsAtOnceWaitsForTheFinisher(t *testing.T) {
	t.Parallel()
	image := testdisk.Format(t, 16<<20, 1024)
	dyingwriter.Run(t, dyingwriter.Trial{URL: image, Ending: dyingwriter.Kill, AfterEnd: func() { testdisk.Check(t, image) }})
}

func TestWritesToAPartitionOutliveTheProgram(t *testing.T) {
	t.Parallel()
	const sfdisk = "/sbin/sfdisk"
	testenv.NeedPrograms(t, sfdisk)
	volume, err := os.ReadFile(testdisk.Format(t, 4<<20, 1024))
	require.NoError(t, err)
	image := filepath.Join(t.TempDir(), "disk.img")
	require.NoError(t, os.WriteFile(image, append(make([]byte, 1<<20), volume...), 0o600))
	cmd := exec.CommandContext(t.Context(), sfdisk, "--quiet", "--no-tell-kernel", "--no-reread", image)
	cmd.Stdin = strings.NewReader("start=1MiB\n")
	require.NoError(t, cmd.Run())
	dyingwriter.RunEach(t, dyingwriter.Trial{URL: image + "?partition=1"}, *kills)
}

func TestWritesOutliveAContainer(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	container := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	dyingwriter.Run(t, dyingwriter.Trial{URL: testdisk.Format(t, 16<<20, 1024), Ending: dyingwriter.Kill, Container: container})
}

// finisherOf returns zero while a process has no finisher.
func finisherOf(program int) int {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if name, parent := launch.NameAndParent(os.DirFS("/proc"), entry.Name()); name == launch.ProcessName && parent == strconv.Itoa(program) {
			pid, _ := strconv.Atoi(entry.Name())
			return pid
		}
	}
	return 0
}

func TestKilledFinisherIsReplaced(t *testing.T) {
	t.Parallel()
	image := testdisk.Format(t, 16<<20, 1024)
	dyingwriter.Run(t, dyingwriter.Trial{URL: image, Ending: dyingwriter.Kill, BeforeKill: func(program int) {
		first := finisherOf(program)
		require.NotZero(t, first)
		require.NoError(t, syscall.Kill(first, syscall.SIGKILL))
		require.Eventually(t, func() bool {
			next := finisherOf(program)
			files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", next))
			for _, file := range files {
				if target, _ := os.Readlink(file); next != first && target == image {
					return true
				}
			}
			return false
		}, time.Minute, 5*time.Millisecond)
	}})
}

func TestWithoutAFinisherEachChangeIsCommitted(t *testing.T) {
	for _, volatile := range []bool{false, true} {
		dev, syncs := exampleDevice(), 0
		dev.BeforeSync = func() error {
			syncs++
			return nil
		}
		fsys, err := ext4.Config{Volatile: volatile}.Open(dev)
		require.NoError(t, err)
		began := time.Now()
		require.NoError(t, fsys.WriteFile("file", []byte("kept"), 0o644))
		if volatile {
			require.True(t, syncs == 0 || time.Since(began) > time.Second) // on a slow machine, the timer may commit
		} else {
			data, err := open(t, testdisk.NewMemory(dev.Durable())).ReadFile("file")
			require.NoError(t, err)
			require.Equal(t, "kept", string(data))
		}
		require.NoError(t, fsys.Close())
	}
}
