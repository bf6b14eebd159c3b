package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/rundir"
	"github.com/duet/duet/vif/netd/operator"
)

// netdTime bounds the wait for netd's answer.
const netdTime = 5 * time.Second

func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // never fails
	return unix.ByteSliceToString(name.Release[:])
}

func kernelIsAtLeast(major, minor int) bool {
	version := make([]int, 2)
	_, _ = fmt.Sscanf(kernelRelease(), "%d.%d", &version[0], &version[1])
	return slices.Compare(version, []int{major, minor}) >= 0
}

func checkKernel() Check {
	const subject = "AF_XDP"
	if !kernelIsAtLeast(5, 9) {
		return problem(subject, "Linux is %s, and xdp: needs 5.9", kernelRelease())
	}
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(fd)
	} else if errors.Is(err, unix.EAFNOSUPPORT) {
		return problem(subject, "the kernel lacks CONFIG_XDP_SOCKETS, or a sandbox forbids such sockets; use tap: or another kernel")
	}
	return ok(subject, "Linux %s has it", kernelRelease())
}

// checkFirewall is the same on every machine. Rules can be added later, and reading them needs privilege.
func checkFirewall() Check {
	return advice("firewall", "the host's nftables and iptables rules do not cover an address of Duet's own on xdp: or dpdk:, "+
		"which is a separate machine on the network; filter it upstream, or use DUET_ADDR=host or netd --addr host")
}

// tryBPF makes a table of sockets and drops it again. Capabilities alone do not tell: a user namespace's do not count.
func tryBPF() error {
	table, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	if errno, refused := errors.AsType[unix.Errno](err); refused {
		return errno
	}
	if err != nil {
		return err
	}
	return table.Close()
}

func checkTun() Check {
	const subject, node = "TAP", "/dev/net/tun"
	fd, err := unix.Open(node, unix.O_RDWR|unix.O_CLOEXEC, 0)
	switch {
	case err == nil:
		_ = unix.Close(fd)
		return ok(subject, "this user may open %s", node)
	case errors.Is(err, unix.ENOENT):
		return problem(subject, "%s is missing; a container needs --device %[1]s", node).run("mkdir -p /dev/net && mknod -m 666 %s c 10 200", node)
	case errors.Is(err, unix.EACCES):
		return problem(subject, "%s: %v", node, err).run("chmod 666 %s", node)
	case errors.Is(err, unix.EPERM):
		return problem(subject, "%s: %v; a container needs --device %[1]s", node, err)
	}
	return problem(subject, "%s: %v", node, err).run("modprobe tun")
}

func checkBuild() Check {
	const subject = "DPDK"
	if info, known := debug.ReadBuildInfo(); known && slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "1"}) {
		for _, s := range info.Settings {
			if s.Key == "-tags" && slices.Contains(strings.Split(s.Value, ","), "dpdk") {
				return ok(subject, "this build has it; your program needs -tags dpdk too")
			}
		}
	}
	return problem(subject, "this build lacks it; install it, and build duet and your program with -tags dpdk").run("apt-get install libdpdk-dev")
}

func checkFolder(dir string) Check {
	const subject = "control sockets"
	folder, err := rundir.Foresee(dir)
	if err != nil {
		own := "/run/duet-" + strconv.Itoa(os.Geteuid())
		return advice(subject, "%v, so duet ss and capture will not find this user's programs; make a folder, and set DUET_DIR=%s", err, own).
			run("install -d -m 700 -o %s %s", strconv.Itoa(os.Geteuid()), own)
	}
	return ok(subject, "they go in %s", folder)
}

func checkNetd(ctx context.Context, dir string) Check {
	const subject = "netd"
	ctx, cancel := context.WithTimeout(ctx, netdTime)
	defer cancel()
	status, err := operator.QueryStatus(ctx, dir)
	if err != nil {
		return problem(subject, "%v", err)
	}
	return ok(subject, "it is running on %s", status.Netd.Link)
}
