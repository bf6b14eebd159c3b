//go:build linux

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic/xdp"
	"github.com/duet/duet/test/e2e/streamer/ledger"
)

// An inventory counts, by description, what a program could leave behind in the
// server's namespace: processes, the shared memory that they hold, and an XDP program.
type inventory map[string]int

func takeInventory(t *testing.T, r *rig) inventory {
	t.Helper()
	return inventoryOf(r, namespaceName(t, r))
}

func namespaceName(t *testing.T, r *rig) string {
	t.Helper()
	return testrig.In(t, r.server.Namespace, func() (string, error) { return os.Readlink("/proc/thread-self/ns/net") })
}

func inventoryOf(r *rig, namespace string) inventory {
	found := inventory{}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if its, _ := os.Readlink(dir + "/ns/net"); its == namespace && filepath.Base(dir) != strconv.Itoa(os.Getpid()) {
			found.addProcess(dir)
		}
	}
	if hasClassifier(r.server) {
		found["an XDP program"]++
	}
	return found
}

// hasClassifier reports whether an xdp: link has its program on any hook of the device.
func hasClassifier(d testnet.Device) (found bool) {
	if attrs, err := d.Attrs(); err == nil {
		_ = d.Namespace.Do(func() error {
			found = attrs.Xdp != nil && attrs.Xdp.Attached || xdp.InUse(attrs.Index)
			return nil
		})
	}
	return found
}

// addProcess ignores errors, since the process may end meanwhile.
func (found inventory) addProcess(dir string) {
	args, _ := os.ReadFile(dir + "/cmdline")
	name := strings.ReplaceAll(string(args), "\x00", " ")
	found["the process "+name]++
	maps, _ := os.ReadFile(dir + "/maps")
	found["shared mappings of "+name] += strings.Count(string(maps), "/memfd:")
	descriptors, _ := filepath.Glob(dir + "/fd/*")
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, "/memfd:") {
			found["shared memory descriptors of "+name]++
		}
	}
}

// finWaitPatience covers a finisher's 60 s in FIN-WAIT-2. A DPDK link is closed for a while at each
// restart, so a peer may have lost its FIN several times, and be slow to repeat it.
const finWaitPatience = 90 * time.Second

// requireNothingMore waits until the namespace holds no more than it did, and the streamer's port is free in its kernel.
func (found inventory) requireNothingMore(t *testing.T, r *rig) {
	t.Helper()
	namespace := namespaceName(t, r)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		for what, count := range inventoryOf(r, namespace) {
			assert.LessOrEqual(t, count, found[what], "left behind: %s", what)
		}
	}, finWaitPatience, 4*pollStep)
	ln := testrig.In(t, r.server.Namespace, func() (net.Listener, error) { return net.Listen("tcp", fmt.Sprint(":", ledger.Port)) })
	require.NoError(t, ln.Close())
}
