package doctor

import (
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// A process is what a program started from the same shell would be allowed.
type process struct {
	uid, shell   string
	capabilities uint64
	// lockLimit is the memory that it may lock.
	lockLimit uint64
	// bpfLimit is the memory that its BPF maps may take. Before Linux 5.11 they count as locked, whatever CAP_IPC_LOCK allows.
	bpfLimit uint64
}

func thisProcess() process {
	p := process{uid: strconv.Itoa(os.Geteuid()), shell: strconv.Itoa(os.Getppid()), lockLimit: math.MaxUint64, bpfLimit: math.MaxUint64}
	var sets [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) == nil {
		p.capabilities = uint64(sets[1].Effective)<<32 | uint64(sets[0].Effective)
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil {
		p.setLockLimits(limit, !kernelIsAtLeast(5, 11))
	}
	return p
}

func (p *process) setLockLimits(limit unix.Rlimit, chargesMaps bool) {
	if !p.has(unix.CAP_IPC_LOCK) {
		p.lockLimit = limit.Cur
	}
	if chargesMaps && !p.has(unix.CAP_SYS_RESOURCE) { // A link raises the limit as far as it may.
		p.bpfLimit = limit.Max
	}
}

// checkBPFMemory is for xdp:. A link's maps take about 1 MiB, and several times that on the host's addresses or with jumbo frames.
func (p process) checkBPFMemory() Check {
	const subject, least, ample = "BPF memory", 1 << 20, 64 << 20
	const fact = "before Linux 5.11 BPF maps count as locked memory, and ulimit -l is %s"
	raise := "prlimit --pid %s --memlock=unlimited"
	switch {
	case p.bpfLimit < least:
		return problem(subject, fact, humanize.IBytes(p.bpfLimit)).run(raise, p.shell)
	case p.bpfLimit < ample:
		return advice(subject, fact+", which all of this user's programs share", humanize.IBytes(p.bpfLimit)).run(raise, p.shell)
	}
	return ok(subject, "the limit on locked memory does not hold BPF maps back")
}

func (p process) has(capability int) bool { return p.capabilities&(1<<capability) != 0 }

// checkCapabilities is for xdp:.
func (p process) checkCapabilities() Check {
	const subject = "capabilities"
	var lacks []string
	need := func(name string, held bool) {
		if !held {
			lacks = append(lacks, name)
		}
	}
	admin := p.has(unix.CAP_SYS_ADMIN) // it includes the last two
	need("CAP_NET_ADMIN", p.has(unix.CAP_NET_ADMIN))
	need("CAP_NET_RAW", p.has(unix.CAP_NET_RAW))
	need("CAP_BPF", admin || p.has(unix.CAP_BPF))
	need("CAP_PERFMON", admin || p.has(unix.CAP_PERFMON) || kernelIsAtLeast(6, 6))
	if len(lacks) > 0 {
		return problem(subject, "this user lacks %s; run as root, use netd, or grant them to your program", strings.Join(lacks, ", ")).
			run("setcap cap_net_admin,cap_net_raw,cap_bpf,cap_perfmon+ep PROGRAM")
	}
	// An old kernel gives the same error when locked memory has run out, which checkBPFMemory reports.
	if err := tryBPF(); err != nil && kernelIsAtLeast(5, 11) {
		return problem(subject, "BPF is refused (%v), as it is in a user namespace or under seccomp; run netd on the host, and use DUET_LINK=shared here", err)
	}
	return ok(subject, "those that XDP needs are held")
}

func (p process) checkMayCreateTAP() Check {
	const subject = "new TAP device"
	if p.has(unix.CAP_NET_ADMIN) {
		return ok(subject, "this user may create one")
	}
	return problem(subject, "this user lacks CAP_NET_ADMIN; make a device for it beforehand").
		run("ip tuntap add duet0 mode tap user %s && ip link set duet0 up", p.uid)
}

// checkLockLimit fails below least, and gives advice below ample.
func (p process) checkLockLimit(device string, least, ample uint64) Check {
	subject, limit := device+" locked memory", humanize.IBytes(p.lockLimit)
	raise := "prlimit --pid %s --memlock=unlimited"
	switch {
	case p.lockLimit < least:
		return problem(subject, "ulimit -l is %s, and it takes at least %s", limit, humanize.IBytes(least)).run(raise, p.shell)
	case p.lockLimit < ample:
		return advice(subject, "ulimit -l is %s; below %s its queues shrink", limit, humanize.IBytes(ample)).run(raise, p.shell)
	}
	return ok(subject, "the limit is high enough")
}

// checkAccess is for a device node that the program opens.
func (p process) checkAccess(subject, path string) Check {
	if err := unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK|unix.W_OK, unix.AT_EACCESS); err != nil {
		return problem(subject, "%s: %v", path, err).run("chown %s %s", p.uid, path)
	}
	return ok(subject, "this user may open %s", path)
}
