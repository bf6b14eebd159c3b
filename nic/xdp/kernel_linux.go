package xdp

import (
	"fmt"

	"github.com/cilium/ebpf"
	bpflink "github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// A kernel has the calls whose answers depend on the device's driver or on the version of Linux.
// Tests replace some of them, to enforce the rules of hardware that they lack.
type kernel interface {
	findDevice(name string) (device, error)
	newMap(spec *ebpf.MapSpec) (*ebpf.Map, error)
	attachXDP(program *ebpf.Program, index int, h hook) (attachment, error)
	bind(s socket, to *unix.SockaddrXDP) error
	// isBefore reports whether the kernel is older than that version.
	isBefore(major, minor int) bool
	// hasTCX reports whether a tc program can be attached through a descriptor, as from Linux 6.6.
	hasTCX(index int) bool
	// raiseLockLimit raises RLIMIT_MEMLOCK as far as this process may.
	raiseLockLimit()
}

// linux is the real kernel.
type linux struct{}

func (linux) findDevice(name string) (device, error)       { return findDevice(name) }
func (linux) newMap(spec *ebpf.MapSpec) (*ebpf.Map, error) { return ebpf.NewMap(spec) }
func (linux) bind(s socket, to *unix.SockaddrXDP) error    { return unix.Bind(s.fd, to) }

func (linux) attachXDP(program *ebpf.Program, index int, h hook) (attachment, error) {
	mode := bpflink.XDPDriverMode
	if h == genericHook {
		mode = bpflink.XDPGenericMode
	}
	attached, err := bpflink.AttachRawLink(bpflink.RawLinkOptions{Program: program, Attach: ebpf.AttachXDP, Target: index, Flags: uint32(mode)})
	if err != nil {
		return nil, cause(err)
	}
	return attached, nil
}

func (linux) isBefore(major, minor int) bool {
	var system unix.Utsname
	_ = unix.Uname(&system) // never fails
	var hasMajor, hasMinor int
	_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &hasMajor, &hasMinor)
	return hasMajor < major || hasMajor == major && hasMinor < minor
}

func (linux) hasTCX(index int) bool {
	_, err := ingressPrograms(index)
	return err == nil
}

func (linux) raiseLockLimit() {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	if unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil {
		limit.Cur = limit.Max
		_ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit) // what then fails says why
	}
}

// hasCapability reports whether the calling thread has one of capabilities(7).
func hasCapability(number int) bool {
	var sets [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	return unix.Capget(&header, &sets[0]) == nil && sets[number/32].Effective&(1<<(number%32)) != 0
}
