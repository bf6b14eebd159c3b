package freemem

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// A Status is in bytes.
type Status struct {
	// Limit is the least of the machine's memory and the cgroups' limits.
	Limit int64
	// Available is how much more can be taken before one of those is reached. The kernel's
	// page cache counts as available. Where nothing is known, as on macOS, it equals Limit.
	Available int64
}

// assumedMemory is for a machine that does not tell.
const assumedMemory = 1 << 30

// A hierarchy has the names that one version of cgroups uses.
type hierarchy struct {
	root, usage string
	limits      []string
	// pageCache are the lines of memory.stat that count the page cache.
	pageCache [2]string
}

var (
	version1 = hierarchy{
		"sys/fs/cgroup/memory", "memory.usage_in_bytes", []string{"memory.limit_in_bytes"},
		[2]string{"total_active_file", "total_inactive_file"},
	}
	version2 = hierarchy{"sys/fs/cgroup", "memory.current", []string{"memory.max", "memory.high"}, [2]string{"active_file", "inactive_file"}}
)

// Read returns the present status. It passes over whatever it cannot read.
func Read() Status {
	machine, err := memlimit.FromSystem()
	if err != nil {
		machine = assumedMemory
	}
	return read(os.DirFS("/"), int64(min(machine, math.MaxInt64)))
}

func read(root fs.FS, machine int64) Status {
	s := Status{machine, machine}
	if kib, ok := field(text(root, "proc/meminfo"), "MemAvailable:"); ok {
		s.Available = min(kib, machine>>10) << 10
	}
	for line := range strings.Lines(text(root, "proc/self/cgroup")) {
		switch parts := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(parts) < 3:
		case parts[1] == "":
			version2.narrow(&s, root, parts[2], machine)
		case slices.Contains(strings.Split(parts[1], ","), "memory"):
			version1.narrow(&s, root, parts[2], machine)
		}
	}
	return s
}

// narrow applies the limits of a cgroup and its ancestors. A container may have its own cgroup mounted as the root.
func (h hierarchy) narrow(s *Status, root fs.FS, group string, machine int64) {
	for group = path.Clean("/" + group); ; group = path.Dir(group) {
		file := func(name string) string { return text(root, path.Join(h.root, group, name)) }
		limit := machine
		for _, name := range h.limits {
			if n, ok := number(file(name)); ok {
				limit = min(limit, n)
			}
		}
		if limit < machine {
			used, _ := number(file(h.usage))
			stat := file("memory.stat")
			for _, name := range h.pageCache {
				cached, _ := field(stat, name)
				used -= min(used, cached)
			}
			s.Limit, s.Available = min(s.Limit, limit), min(s.Available, max(0, limit-used))
		}
		if group == "/" {
			return
		}
	}
}

func text(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name)
	return string(data)
}

func number(s string) (int64, bool) {
	n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 63)
	if err != nil {
		return 0, false
	}
	return int64(n), true
}

// field returns the number that follows name at the start of a line.
func field(lines, name string) (int64, bool) {
	for line := range strings.Lines(lines) {
		if rest, ok := strings.CutPrefix(line, name+" "); ok {
			return number(strings.TrimSuffix(strings.TrimSpace(rest), "kB"))
		}
	}
	return 0, false
}
