//go:build linux && (amd64 || arm64)

package preload

import (
	"context"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"
	"unsafe"

	"github.com/duet/duet/libos/sockets"
)

// The linker does not compare the types of these with their declarations in hooks/inject, so change both together.

//go:linkname calls syscall.duetCalls
var calls [512]sockets.CallFlags

//go:linkname handler syscall.duetHandler
var handler func(uintptr, [6]uintptr, [6]unsafe.Pointer) (uintptr, syscall.Errno)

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

func init() {
	sockets.OnStack, sockets.LeastStack, handler = onStack, &leastStack, sockets.Syscall
	for trap, flags := range sockets.Calls() {
		calls[trap] = flags
	}
	read, write, setDeadline = sockets.Read, sockets.Write, sockets.SetDeadline
	prepare, wait, evict = sockets.Prepare, sockets.Wait, sockets.Evict
	open, resolves, dialNameServer = sockets.Open, sockets.Resolves, sockets.DialNameServer
	interfaces, interfaceAddrs = sockets.Interfaces, sockets.InterfaceAddrs
	if err := sockets.StartTestLoopback(); err != nil {
		fmt.Fprintln(os.Stderr, "duet: DUET_TEST_LOOPBACK:", err)
		os.Exit(1)
	}
	beforeExit = sockets.BeforeExit
}
