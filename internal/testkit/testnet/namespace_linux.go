package testnet

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Namespace is a handle on a network namespace.
type Namespace struct {
	handle  netns.NsHandle
	netlink *netlink.Handle
}

// NewNamespace makes a namespace that holds only loopback, which is up. Later
// devices have IPv6 off, so that they send nothing unasked.
func NewNamespace() (ns *Namespace, err error) {
	unshare := func() error { return unix.Unshare(unix.CLONE_NEWNET) }
	err = visit(unshare, func() error {
		err := os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if ns, err = CurrentNamespace(); err != nil {
			return err
		}
		if err = ns.Device("lo").SetUp(true); err != nil {
			_ = ns.Close()
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	return ns, nil
}

// CurrentNamespace returns a handle on the calling thread's namespace.
func CurrentNamespace() (*Namespace, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handle, err := netns.Get()
	if err != nil {
		return nil, err
	}
	nl, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		_ = handle.Close()
		return nil, err
	}
	return &Namespace{handle: handle, netlink: nl}, nil
}

// Do runs f on the calling goroutine, inside the namespace. Sockets and links
// that f opens stay there and may be used from anywhere. Goroutines that f
// starts are outside it, and so are the dials of an http.Transport.
func (ns *Namespace) Do(f func() error) error {
	return visit(func() error { return netns.Set(ns.handle) }, f)
}

// Netlink configures whatever [Device] does not: routes, neighbours, qdiscs.
func (ns *Namespace) Netlink() *netlink.Handle { return ns.netlink }

// Close gives up the handle. The namespace goes once no process or socket is left in it.
func (ns *Namespace) Close() error {
	ns.netlink.Close()
	return ns.handle.Close()
}

// visit moves the thread with enter, runs f, and moves it back even if f
// panics or ends the goroutine.
func visit(enter, f func() error) (err error) {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer home.Close()
	if err := enter(); err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		if stuck := netns.Set(home); stuck != nil {
			err = errors.Join(err, stuck)
			return // still locked, so that no other goroutine gets this thread
		}
		runtime.UnlockOSThread()
	}()
	return f()
}
