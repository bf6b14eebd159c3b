//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/vif/netd/operator"
)

// runEndings runs a test of endings on a link to netd, which must then hold nothing.
func (n *networkServer) runEndings(t *testing.T, link string, e endingTest) {
	t.Helper()
	// The spare forwarder is not to be taken for something that was left behind.
	require.Eventually(t, func() bool { return n.readyForwarders() == 2 }, patience, pollStep)
	e.rig, e.env = n.rig, append(e.env, "DUET_DIR="+n.dir, "DUET_LINK="+link)
	e.run(t)
	n.awaitNoPrograms(t)
	assert.NotContains(t, n.keeper.stderr.String(), "streams")
}

func (n *networkServer) readyForwarders() (count int) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if args, _ := os.ReadFile(dir + "/cmdline"); string(args) == n.program+"\x00forwarder\x00" {
			maps, _ := os.ReadFile(dir + "/maps")
			count += strings.Count(string(maps), "duet-portmap")
		}
	}
	return count
}

func (n *networkServer) awaitNoPrograms(t *testing.T) {
	t.Helper()
	n.awaitStatus(t, "no programs and no finishers", func(s operator.Status) bool { return len(s.Apps) == 0 })
}

func TestSharedEndings(t *testing.T) {
	t.Parallel()
	for name, e := range map[string]endingTest{
		"plain":     {},
		"overlap":   {overlap: true, prepare: func(cmd *exec.Cmd) { asUser(firstUser, cmd) }},
		"container": {container: true},
		"loss":      {loss: true},
	} {
		t.Run(name, func(t *testing.T) { startXDPNetd(t).runEndings(t, "shared", e) })
	}
	t.Run("queues", func(t *testing.T) {
		n := newRig(t, xdpLink, testnet.VethOptions{Queues: 2}).startNetd(t, "--queues", "2")
		n.runEndings(t, "shared", endingTest{overlap: true})
	})
	t.Run("host", func(t *testing.T) {
		newHostRig(t).startNetd(t, "--addr", "host").runEndings(t, "shared", endingTest{overlap: true})
	})
}

func TestSharedEndingsWhileForwardersChange(t *testing.T) {
	t.Parallel()
	n := startXDPNetd(t)
	upgrade := false
	n.runEndings(t, "shared", endingTest{afterEnd: func(*process) {
		if upgrade = !upgrade; upgrade {
			n.runDuet(t, "upgrade")
		} else {
			n.awaitForwarderAfter(t, n.signalForwarder(t, syscall.SIGKILL))
		}
	}})
}

// A program that closes its connections and returns leaves resets in its rings, and no record of them.
func TestSharedLastFramesWaitForALateForwarder(t *testing.T) {
	if *promptEndings {
		t.Skip("it makes the peers wait")
	}
	t.Parallel()
	n := startXDPNetd(t)
	var forwarder int
	n.runEndings(t, "shared", endingTest{
		count:     1,
		beforeEnd: func(*process) { forwarder = n.signalForwarder(t, syscall.SIGSTOP) },
		afterEnd: func(*process) {
			time.Sleep(100 * time.Millisecond)
			_ = syscall.Kill(forwarder, syscall.SIGCONT) // the keeper may have replaced it
		},
	})
}

func TestSwitchEndings(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		modes []string
		endingTest
	}{
		"never":          {nil, endingTest{overlap: true}},
		"direct":         {[]string{"direct"}, endingTest{}},
		"direct-overlap": {[]string{"direct"}, endingTest{overlap: true}},
		"back":           {[]string{"direct", "shared"}, endingTest{}},
		"loss":           {[]string{"direct"}, endingTest{loss: true}},
	} {
		t.Run(name, func(t *testing.T) {
			// Only duetIP loses packets, so it is the pool, and netd has another.
			r := startSwitchRig(t, xdpVF, "--addr", "198.18.0.10/24", "--pool", duetIP.String())
			c.beforeEnd = func(p *process) {
				for _, mode := range c.modes {
					r.runDuet(t, "switch", strconv.Itoa(p.cmd.Process.Pid), mode)
				}
			}
			c.afterEnd = func(*process) {
				r.awaitStatus(t, "a free direct link", func(s operator.Status) bool { return s.Netd.VFs[0].Holder == "" })
			}
			r.runEndings(t, "shared:dedicated", c.endingTest)
		})
	}
}
