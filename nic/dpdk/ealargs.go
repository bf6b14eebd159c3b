//go:build dpdk && linux && cgo

package dpdk

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/sysfs"
)

const (
	argsVariable = "DUET_DPDK_ARGS"

	// hugeStartMiB of huge pages are taken at the start, and more on demand.
	hugeStartMiB = 64
	// plainMiB is all the memory there is without huge pages. Only what is
	// touched becomes resident, unless a PCI device pins it.
	plainMiB = 512
	// pinnedMiB replaces it for a PCI device. Newer DPDKs map each 4 KiB page by
	// itself, and VFIO allows 65,535 mappings unless dma_entry_limit is raised.
	pinnedMiB = 192

	// noDevice is an address that no machine has. Allowing only it keeps DPDK
	// from taking every device bound to vfio-pci, and leaves hot-plug working.
	noDevice = "ffff:ff:1f.7"
)

// needs is what a device asks of the environment layer, which starts before it has seen any.
type needs struct {
	pinned   bool // A PCI device pins all of DPDK's memory.
	physical bool // No IOMMU translates for it.
}

func needsOf(root sysfs.Root, d *device) needs {
	return needs{pinned: d.bus == pciBus, physical: d.bus == pciBus && root.NeedsPhysicalAddresses(d.name)}
}

// ealArgs returns DPDK's command line, given the needs of the first device. A
// default gives way to an extra argument on the same subject, as DPDK 25.11
// refuses an option given twice.
func ealArgs(extra []string, cpus *unix.CPUSet, prefix string, first needs, huge bool) []string {
	args := []string{"duet"}
	add := func(arg string, rivals ...string) {
		name, _, _ := strings.Cut(arg, "=")
		if !hasOption(extra, append(rivals, name)...) {
			args = append(args, arg)
		}
	}
	// DPDK gets one lcore, which may run on any of the process's CPUs, so that no thread is pinned.
	add("--lcores=0@("+cpuList(cpus)+")", "-l", "-c")
	add("--file-prefix=" + prefix)
	add("--no-telemetry", "--telemetry")
	add("--log-level=error")
	add("--allow="+noDevice, "-b", "--block", "--no-pci")
	if first.physical {
		// Left to itself, DPDK picks virtual addresses on any machine that has an IOMMU group, even a made-up one.
		add("--iova-mode=pa")
	}

	sized := []string{"--socket-mem", "--numa-mem", "--memory-size"}
	huge = huge || hasOption(extra, "--in-memory", "--huge-dir", "--socket-mem", "--numa-mem")
	size := plainMiB
	if first.pinned {
		size = pinnedMiB
	}
	if huge && !hasOption(extra, "--no-huge") {
		size = hugeStartMiB
		add("--in-memory", "--legacy-mem", "--huge-unlink", "--huge-dir")
	} else {
		add("--no-huge")
	}
	if !slices.Contains(args, "--in-memory") {
		add("--no-shconf", "--in-memory")
	}
	if !hasOption(extra, append(sized, "-m")...) {
		args = append(args, "-m", strconv.Itoa(size))
	}
	return append(args, extra...)
}

// hasOption reports whether args has one of the named options, with or without a value.
func hasOption(args []string, names ...string) bool {
	return slices.ContainsFunc(args, func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		if !strings.HasPrefix(arg, "--") && len(arg) > 2 {
			name = arg[:2]
		}
		return slices.Contains(names, name)
	})
}

func cpuList(cpus *unix.CPUSet) string {
	var list []string
	for cpu := 0; len(list) < cpus.Count(); cpu++ {
		if cpus.IsSet(cpu) {
			list = append(list, strconv.Itoa(cpu))
		}
	}
	return strings.Join(list, ",")
}

// A pageCount is a file in which the kernel counts huge pages.
type pageCount string

const allPages, freePages pageCount = "nr_hugepages", "free_hugepages"

// hugeMiB adds up huge pages of every size.
func hugeMiB(sysfs string, which pageCount) int {
	dirs, _ := filepath.Glob(filepath.Join(sysfs, "kernel/mm/hugepages/hugepages-*kB"))
	total := 0
	for _, dir := range dirs {
		var pageKiB int
		_, _ = fmt.Sscanf(filepath.Base(dir), "hugepages-%dkB", &pageKiB)
		text, _ := os.ReadFile(filepath.Join(dir, string(which)))
		pages, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		total += pages * pageKiB
	}
	return total / 1024
}
