//go:build dpdk && linux && cgo

package dpdk

// The flags are spelt out because pkg-config's include -mrtm from DPDK 23.11
// on, which cgo refuses. They find a distribution's DPDK and one in
// /usr/local; CGO_CFLAGS and CGO_LDFLAGS come first and can name any other.

/*
#cgo CFLAGS: -I/usr/include/dpdk -include rte_config.h -D_GNU_SOURCE -DALLOW_EXPERIMENTAL_API
#cgo amd64 CFLAGS: -I/usr/include/x86_64-linux-gnu/dpdk -march=corei7
#cgo arm64 CFLAGS: -I/usr/include/aarch64-linux-gnu/dpdk -march=armv8-a+crc
#cgo LDFLAGS: -lrte_ethdev -lrte_mbuf -lrte_mempool -lrte_timer -lrte_eal -ldl
#include <stdlib.h>
#include "glue.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/sysfs"
)

// control is held around every call into DPDK but those of a queue: its
// control path is not safe for two threads.
var control sync.Mutex

// eal is the state of the environment layer, which a process can try to start only once.
var eal struct {
	tried    bool
	physical bool // Devices are given physical addresses.
	err      error
}

// Warm does the part of Open that needs no device, while another process may still have that. Most of it
// is DPDK loading its drivers and timing the processor's clock. Open reports whatever goes wrong.
func Warm(device string) {
	// The user's arguments may name a device or a file that only one process can have.
	if d, err := parseDevice(device); err == nil && strings.TrimSpace(os.Getenv(argsVariable)) == "" {
		control.Lock()
		defer control.Unlock()
		// Huge pages that are taken now may be free by the time of Open.
		_ = startEAL(needsOf(sysfs.Host, d), hugeMiB("/sys", allPages) >= hugeStartMiB)
	}
}

// startEAL starts the environment layer if it has not been. With onlyHuge it does
// nothing if that would be without huge pages. The caller holds control.
func startEAL(first needs, onlyHuge bool) error {
	if eal.tried {
		if eal.err == nil && first.physical && !eal.physical {
			return errors.New("the device has no IOMMU and needs physical addresses, but DPDK has started with virtual ones; " +
				"restart the program, and have it open this device first")
		}
		return eal.err
	}
	// This runs on a fresh goroutine, so that DPDK's threads do not inherit, and keep
	// alive, a namespace that the caller's thread is visiting.
	done := make(chan error)
	go func() { done <- chooseArgsAndStart(first, onlyHuge, strings.Fields(os.Getenv(argsVariable))) }()
	return <-done
}

func chooseArgsAndStart(first needs, onlyHuge bool, extra []string) error {
	var cpus unix.CPUSet
	if err := unix.SchedGetaffinity(0, &cpus); err != nil {
		return os.NewSyscallError("sched_getaffinity", err)
	}
	prefix := fmt.Sprintf("duet%d", os.Getpid())
	defer removeRuntimeDir(prefix)

	// Free huge pages may still be out of this user's or container's reach.
	args := ealArgs(extra, &cpus, prefix, first, true)
	switch {
	case hugeMiB("/sys", freePages) >= hugeStartMiB && dryRun(args) == nil:
	case onlyHuge:
		return nil
	case first.physical: // The kernel may move ordinary pages.
		if len(extra) > 0 && hugeMiB("/sys", freePages) >= hugeStartMiB {
			return dryRun(args)
		}
		return fmt.Errorf("the device has no IOMMU, so DPDK needs %d MiB of free huge pages that this process may use; "+
			"run echo 128 > /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", hugeStartMiB)
	default:
		args = ealArgs(extra, &cpus, prefix, first, false)
		if len(extra) > 0 {
			if err := dryRun(args); err != nil {
				return err
			}
		}
	}

	// DPDK keeps pointers into its arguments, so they are never freed.
	argv := unsafe.Slice((**C.char)(C.calloc(C.size_t(len(args)+1), C.size_t(unsafe.Sizeof(uintptr(0))))), len(args))
	for i, arg := range args {
		argv[i] = C.CString(arg)
	}
	eal.tried = true
	if code := C.duet_eal_start(C.int(len(args)), &argv[0], C.bool(!hasOption(extra, "--log-level"))); code < 0 {
		eal.err = fmt.Errorf("start DPDK: %w; %s", dpdkError(code), seeLog)
	}
	eal.physical = eal.err == nil && bool(C.duet_eal_is_physical())
	return eal.err
}

// runTimers runs the drivers' timers that are due, on DPDK's own thread.
func runTimers() { C.duet_eal_run_timers() }

// dryRun tries args in a child process. Given bad ones, DPDK prints pages
// of usage, exits or aborts, depending on its version.
func dryRun(args []string) error {
	fd, err := unix.MemfdCreate("dpdk-log", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	log := os.NewFile(uintptr(fd), "dpdk-log")
	defer log.Close()
	argv := make([]*C.char, len(args)+1)
	for i, arg := range args {
		argv[i] = C.CString(arg)
		defer C.free(unsafe.Pointer(argv[i]))
	}
	if C.duet_eal_dry_run(C.int(len(args)), &argv[0], C.int(fd)) {
		return nil
	}
	text, _ := io.ReadAll(io.NewSectionReader(log, 0, C.DUET_LOG_LEN))
	cause := firstLine(string(text))
	if cause == "" {
		cause = "it exits instead"
	}
	return fmt.Errorf("DPDK does not start with %s=%q: %s; correct or unset the variable",
		argsVariable, os.Getenv(argsVariable), cause)
}

// removeRuntimeDir removes the empty folders that DPDK makes even when told
// to share nothing.
func removeRuntimeDir(prefix string) {
	base := os.Getenv("RUNTIME_DIRECTORY")
	switch {
	case base != "":
	case os.Getuid() == 0:
		base = "/var/run"
	case os.Getenv("XDG_RUNTIME_DIR") != "":
		base = os.Getenv("XDG_RUNTIME_DIR")
	default:
		base = "/tmp"
	}
	if unix.Rmdir(filepath.Join(base, "dpdk", prefix)) == nil {
		_ = unix.Rmdir(filepath.Join(base, "dpdk"))
	}
}

// seeLog is the advice for when only DPDK knows the cause.
const seeLog = "set " + argsVariable + "=--log-level=*:debug to see DPDK's log"

// takeLog returns the first line that DPDK logged since the last call.
func takeLog() string {
	var text [C.DUET_LOG_LEN]C.char
	return firstLine(C.GoStringN(&text[0], C.int(C.duet_log_take(&text[0]))))
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	return strings.TrimRight(line, ".! ")
}

// dpdkError is the error for a negative errno, with what DPDK said of it.
func dpdkError(code C.int) error {
	if said := takeLog(); said != "" {
		return fmt.Errorf("%w (%s)", syscall.Errno(-code), said)
	}
	return syscall.Errno(-code)
}
