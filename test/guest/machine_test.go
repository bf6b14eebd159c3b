//go:build guest && linux

package guest

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet/guest"
)

const (
	clientSlot guest.Slot = iota + 1 // the kernel's
	netdSlot
	virtioSlot
	e1000Slot
	igbSlot
	secondIGBSlot
)

func TestMain(m *testing.M) { guest.Main(m) }

// networkMachine has the client's NIC and the given ones on a hub, and Duet's programs built with DPDK.
func networkMachine(t *testing.T, kernel guest.Kernel, modules []string, nics ...[]string) guest.Machine {
	files := map[string]string{}
	// DPDK loads every driver in this folder. The bus drivers come along as
	// libraries, and a second copy here would register itself twice.
	for _, driver := range []string{"net_virtio", "net_e1000", "mempool_ring", "mempool_stack"} {
		found, _ := filepath.Glob("/usr/lib/x86_64-linux-gnu/dpdk/pmds-*/librte_" + driver + ".so")
		if len(found) == 0 {
			testenv.Missing(t, "DPDK's driver "+driver+" is missing; install libdpdk-dev")
		}
		for _, path := range found {
			files[path] = path
		}
	}

	bin := t.TempDir()
	build := exec.Command("go", "build", "-buildvcs=false", "-tags=dpdk", "-ldflags=-s", "-o", bin+"/",
		"./cmd/duet", "./examples/hello", "./test/e2e/peer")
	build.Dir = "../.."
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	for _, name := range []string{"duet", "hello", "peer"} {
		files["/bin/"+name] = filepath.Join(bin, name)
	}

	return guest.Machine{
		Kernel:   kernel,
		Timeout:  30 * time.Minute,
		Files:    files,
		Programs: []string{"sh", "ip", "ethtool"},
		Modules:  append([]string{"virtio_pci", "virtio_net"}, modules...),
		Devices:  append(guest.NIC(guest.VirtioNet, clientSlot), slices.Concat(nics...)...),
	}
}
