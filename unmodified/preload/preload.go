//go:build linux && (amd64 || arm64)

package preload

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"github.com/duet/duet/ext4/files"
	"github.com/duet/duet/internal/system/hooked"
	"github.com/duet/duet/libos/sockets"
)

// The linker does not compare the types of these with their declarations in hooks/inject, so change both together.

//go:linkname calls syscall.duetCalls
var calls [hooked.Traps]hooked.CallFlags

//go:linkname handler syscall.duetHandler
var handler func(uintptr, [6]uintptr, [6]unsafe.Pointer) (uintptr, syscall.Errno)

//go:linkname checkExec syscall.duetCheckExec
var checkExec func(string, *syscall.ProcAttr) error

//go:linkname childCalls syscall.duetChildCalls
var childCalls [][][6]uintptr

//go:linkname read internal/poll.duetRead
var read func(int, []byte) (int, error)

//go:linkname write internal/poll.duetWrite
var write func(int, []byte) (int, error)

//go:linkname setDeadline internal/poll.duetSetDeadline
var setDeadline func(int, *uint64, time.Time, int) error

//go:linkname prepare internal/poll.duetPrepare
var prepare func(int, int) error

//go:linkname wait internal/poll.duetWait
var wait func(int, int) error

//go:linkname evict internal/poll.duetEvict
var evict func(int)

//go:linkname marks syscall.duetMarks
var marks [1 << 20]uint32

//go:linkname awaitShared internal/poll.duetAwaitShared
var awaitShared func(int, int) bool

//go:linkname kernelDeadlineSet internal/poll.duetKernelDeadlineSet
var kernelDeadlineSet func(int, time.Time, int)

//go:linkname connected net.duetConnected
var connected func(int, net.Addr, net.Addr, bool, bool)

//go:linkname beforeControl net.duetBeforeControl
var beforeControl func(int, net.Addr)

//go:linkname open net.duetOpen
var open func(context.Context, int, int, net.Addr, net.Addr, func(int) error) error

//go:linkname resolves net.duetResolves
var resolves func() bool

//go:linkname dialNameServer net.duetDialNameServer
var dialNameServer func(context.Context, string, string) (net.Conn, error)

//go:linkname interfaces net.duetInterfaces
var interfaces func(int, []net.Interface) []net.Interface

//go:linkname interfaceAddrs net.duetInterfaceAddrs
var interfaceAddrs func(*net.Interface, []net.Addr) []net.Addr

//go:linkname beforeExit runtime.duetBeforeExit
var beforeExit func()

//go:linkname leastStack runtime.duetLeastStack
var leastStack uint32

//go:linkname onStack runtime.duetOnStack
func onStack(unsafe.Pointer) bool

// bypass is duetBypass of package syscall.
const bypass = 1 << 20

// cgoPackage is set by the linker to a package outside the standard library that has C code, if there is one.
var cgoPackage string

func init() {
	hooked.PointsToStack, hooked.Bypass = onStack, bypass
	sockets.LeastStack, handler = &leastStack, sockets.Syscall
	for trap, flags := range sockets.Calls() {
		calls[trap] = flags
	}
	read, write, setDeadline = sockets.Read, sockets.Write, sockets.SetDeadline
	prepare, wait, evict = sockets.Prepare, sockets.Wait, sockets.Evict
	if cgoPackage == "" { // C code that is given a descriptor would miss the bytes in shared memory
		sockets.StartFollowing(&marks)
	}
	connected, awaitShared, kernelDeadlineSet = sockets.Connected, sockets.AwaitShared, sockets.KernelDeadlineSet
	beforeControl, checkExec = sockets.BeforeControl, sockets.CheckExec
	open, resolves, dialNameServer = sockets.Open, sockets.Resolves, sockets.DialNameServer
	interfaces, interfaceAddrs = sockets.Interfaces, sockets.InterfaceAddrs
	exitIfWrong("DUET_TEST_LOOPBACK", sockets.StartTestLoopback())
	if list := os.Getenv("DUET_MOUNT"); list != "" {
		mount(list)
	}
	beforeExit = shutDown
}

func exitIfWrong(variable string, err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "duet: %s: %v\n", variable, err)
		os.Exit(1)
	}
}

// mount turns on the hooks for files. Without it, no call on a path reaches a handler.
func mount(list string) {
	exitIfWrong("DUET_MOUNT", files.Mount(list))
	if cgoPackage != "" {
		fmt.Fprintf(os.Stderr, "duet: %s has C code, which cannot see the volumes of DUET_MOUNT; give it paths outside them\n", cgoPackage)
	}
	childCalls = files.ChildCalls()
	checkExec = func(program string, attr *syscall.ProcAttr) error {
		return cmp.Or(files.CheckExec(program, attr), sockets.CheckExec(program, attr))
	}
	var fileCalls [hooked.Traps]hooked.CallFlags
	handler = func(trap uintptr, args [6]uintptr, pointers [6]unsafe.Pointer) (uintptr, syscall.Errno) {
		if !files.Claims(trap, fileCalls[trap], &args) {
			return sockets.Syscall(trap, args, pointers)
		}
		return files.Syscall(&hooked.Call{Trap: trap, Args: args, Pointers: pointers})
	}
	for trap, flags := range files.Calls() {
		fileCalls[trap] = flags
		calls[trap] |= flags
	}
}

var exiting atomic.Bool

// shutDown closes the volumes first, since the way to a drive may lead through the network stack.
func shutDown() {
	if exiting.Swap(true) {
		select {} // the first caller's exit status counts
	}
	files.BeforeExit()
	sockets.BeforeExit()
}
