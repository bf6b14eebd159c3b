package doctor

import (
	"math"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/sysfs"
	"github.com/duet/duet/internal/system/sysfs/sysfstest"
)

const (
	address = "0000:03:02.0"
	device  = sysfs.PCIDevices + "/" + address
	pages   = "/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"
)

type tree = sysfstest.Tree

var readyNIC = tree{
	device + "/class": "0x020000\n", device + "/driver": "->../vfio-pci", device + "/iommu_group": "->../7",
	"/sys/class/iommu/dmar0/uevent": "\n", "/dev/vfio/7": "\n", pages: "512\n",
}

func TestSyntheticPCISetUps(t *testing.T) {
	const neighbour = "0000:03:02.1"
	onUIO := tree{device + "/driver": "->../uio_pci_generic", "/sys/class/iommu/dmar0/uevent": ""}
	for name, c := range map[string]struct {
		change                  tree
		lockLimit, capabilities uint64
		fact, command           string
		works                   bool
	}{
		"ready":            {works: true, fact: "may open"},
		"a drive":          {change: tree{device + "/class": sysfs.NVMeClass}, lockLimit: 8 << 20, works: true, fact: "may open"},
		"bifurcated":       {change: tree{device + "/driver": "->../mlx5_core", "/sys/class/iommu/dmar0/uevent": ""}, capabilities: 1 << unix.CAP_NET_RAW, works: true, fact: "works with mlx5_core"},
		"mlx5 as a user":   {change: tree{device + "/driver": "->../mlx5_core"}, fact: "CAP_NET_RAW", command: "setcap"},
		"no verbs node":    {change: tree{device + "/driver": "->../mlx5_core", device + "/infiniband_verbs/uverbs0/dev": "\n"}, capabilities: 1 << unix.CAP_NET_RAW, fact: "uverbs0"},
		"UIO":              {change: onUIO, capabilities: 1 << unix.CAP_SYS_ADMIN, works: true, fact: "physical addresses"},
		"UIO as a user":    {change: onUIO, fact: "CAP_SYS_ADMIN"},
		"UIO, small pages": {change: tree{device + "/driver": "->../igb_uio", pages: "0\n"}, capabilities: 1 << unix.CAP_SYS_ADMIN, fact: "needs huge pages", command: "nr_hugepages"},
		"no huge pages":    {change: tree{pages: "0\n"}, works: true, fact: "none is free", command: "nr_hugepages"},
		"no IOMMU":         {change: tree{device + "/iommu_group": "", "/sys/class/iommu/dmar0/uevent": ""}, fact: "behind no IOMMU"},
		"kernel's driver":  {change: tree{device + "/driver": "->../iavf"}, fact: "bound to iavf", command: device + "/driver/unbind"},
		"no driver":        {change: tree{device + "/driver": ""}, fact: "bound to no driver", command: "drivers_probe"},
		"no access":        {change: tree{"/dev/vfio/7": ""}, fact: "/dev/vfio/7", command: "chown 1000 "},
		"low limit":        {lockLimit: 8 << 20, fact: "ulimit -l is 8.0 MiB", command: "prlimit --pid 42"},
		"another class":    {change: tree{device + "/class": "0x030000"}, fact: "no NIC or NVMe drive", command: "lspci"},
		"shared group": {
			change: tree{"/sys/kernel/iommu_groups/7/devices/" + neighbour: "->x", sysfs.PCIDevices + "/" + neighbour + "/driver": "->../iavf"},
			fact:   "drives " + neighbour, command: neighbour + "/driver/unbind",
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := examination{root: sysfstest.New(t, readyNIC, c.change), self: process{uid: "1000", shell: "42", lockLimit: 1 << 30, capabilities: c.capabilities}}
			if c.lockLimit != 0 {
				e.self.lockLimit = c.lockLimit
			}
			e.examinePCI([]string{address})
			require.Len(t, e.Links, 1)
			require.Equal(t, c.works, e.Links[0].Works, "%+v", e.Report)
			i := slices.IndexFunc(e.Checks, func(check Check) bool { return strings.Contains(check.Fact, c.fact) })
			require.GreaterOrEqual(t, i, 0, "%+v", e.Checks)
			require.Contains(t, e.Checks[i].Command, c.command)
		})
	}
}

func TestAnAddressIsTakenAsLspciPrintsIt(t *testing.T) {
	report := Examine(t.Context(), Options{Device: "FE:1D.6", Dir: t.TempDir()})
	require.Regexp(t, `^(dpdk|pci):0000:fe:1d\.6$`, report.Links[len(report.Links)-1].Name)
}

func TestNamesInCommandsStayText(t *testing.T) {
	for _, name := range []string{"eth0", "a;b", "$(id)", "it's", `"\*`, "%s", ""} {
		printed, err := exec.Command("sh", "-c", Check{}.run("printf %%s %s", name).Command).Output()
		require.NoError(t, err)
		require.Equal(t, name, string(printed))
	}
}

func TestBPFMapsCountAsLockedMemoryOnlyOnOldKernels(t *testing.T) {
	for name, c := range map[string]struct {
		chargesMaps        bool
		capabilities, hard uint64
		want               Verdict
	}{
		"a new kernel":               {hard: 64 << 10, want: OK},
		"the old default":            {chargesMaps: true, capabilities: 1 << unix.CAP_IPC_LOCK, hard: 64 << 10, want: Problem},
		"systemd's default":          {chargesMaps: true, hard: 8 << 20, want: Advice},
		"a limit that can be raised": {chargesMaps: true, capabilities: 1 << unix.CAP_SYS_RESOURCE, hard: 64 << 10, want: OK},
	} {
		p := process{capabilities: c.capabilities, bpfLimit: math.MaxUint64}
		p.setLockLimits(unix.Rlimit{Cur: 64 << 10, Max: c.hard}, c.chargesMaps)
		require.Equal(t, c.want, p.checkBPFMemory().Verdict, name)
	}
}
