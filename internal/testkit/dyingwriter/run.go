package dyingwriter

import (
	"bufio"
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/ext4"
	"github.com/duet/duet/nvme"
)

// A Trial is one life of the writer, on a volume of at least 3 MiB.
type Trial struct {
	URL    string
	Ending Ending
	// Container, if set, makes the writer the first process of a PID namespace, so that no finisher could outlive it.
	Container *syscall.SysProcAttr
	// BeforeKill, if set, runs when the writer has begun, with its process ID.
	BeforeKill func(pid int)
	// AfterEnd, if set, runs as soon as the writer has died, before the volume is opened again.
	AfterEnd func()
}

// Run opens the volume as soon as the writer has died, requires every change that had returned, and removes the writer's files.
func Run(t *testing.T, trial Trial) {
	t.Helper()
	rounds := trial.live(t)
	if trial.AfterEnd != nil {
		trial.AfterEnd()
	}
	dev, err := nvme.Open(trial.URL)
	require.NoError(t, err)
	defer dev.Close()
	fsys, err := ext4.Config{Volatile: true}.Open(dev)
	require.NoError(t, err)
	for writer, done := range rounds {
		dir := strconv.Itoa(writer)
		if done > 0 {
			requireRounds(t, fsys, dir, done)
		}
		require.NoError(t, fsys.RemoveAll(dir))
	}
	require.NoError(t, fsys.Close())
}

// live returns how many rounds each goroutine of the writer has reported.
func (trial Trial) live(t *testing.T) (rounds [writers]int) {
	executable, err := os.Executable()
	require.NoError(t, err)
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), executable, "-test.run=^$")
	// The test outlives the finisher, even in a container. Without PATH, no installed duet command is the finisher.
	cmd.Env = append(os.Environ(), urlVariable+"="+trial.URL, endingVariable+"="+string(trial.Ending), "DUET_OUTLIVE=1", "PATH=")
	cmd.Stderr, cmd.SysProcAttr = &stderr, trial.Container
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	left := 1 + rand.IntN(writers*maxRounds)
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		writer, err := strconv.Atoi(lines.Text())
		require.NoError(t, err)
		rounds[writer]++
		left--
		if left == 0 && trial.Ending == Kill {
			if trial.BeforeKill != nil {
				trial.BeforeKill(cmd.Process.Pid)
			}
			require.NoError(t, cmd.Process.Kill())
		}
	}
	_ = cmd.Wait()
	require.True(t, rounds[0] == maxRounds || trial.Ending == Kill && left <= 0, "the writer failed: %s", &stderr)
	if trial.Container == nil {
		require.NotContains(t, stderr.String(), "no finisher")
	}
	return rounds
}

func requireRounds(t *testing.T, fsys *ext4.FS, dir string, done int) {
	var want []byte
	for round := range done {
		want = append(want, record(round)...)
	}
	got, err := fsys.ReadFile(dir + "/log")
	require.NoError(t, err)
	require.True(t, bytes.HasPrefix(got, want), "%d bytes after %d rounds, which wrote %d", len(got), done, len(want))
	require.True(t, bytes.HasPrefix(record(done), got[len(want):]), "the unfinished round has left other bytes")

	latest, err := fsys.ReadFile(dir + "/latest")
	require.NoError(t, err)
	round, err := strconv.Atoi(string(latest))
	require.NoError(t, err)
	require.Contains(t, []int{done - 1, done}, round)
	info, err := fsys.Stat(dir + "/latest")
	require.NoError(t, err)
	require.Equal(t, modeOf(round), info.Mode())
	attribute, err := fsys.GetXattr(dir+"/latest", "user.round")
	require.NoError(t, err)
	require.Equal(t, latest, attribute)
}

// RunEach is Run for each ending, and then for so many more kills.
func RunEach(t *testing.T, trial Trial, kills int) {
	t.Helper()
	for _, trial.Ending = range []Ending{Exit, Panic, CloseDevice, Kill} {
		Run(t, trial)
	}
	for range kills {
		Run(t, trial)
	}
}
