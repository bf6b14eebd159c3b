//go:build linux

package suite

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"

	"github.com/duet/duet/bench/internal/shmlink"
	"github.com/duet/duet/internal/testkit/testnet"
)

// Every rig has namespaces of its own, so these are always free.
const (
	port     = 80
	echoAddr = "127.0.0.1:7"
	tapName  = "tap0"
	// The two ports of a bridged rig.
	sharedLink, vfLink = "xdp:server0", "xdp:server1"
)

var listenAddr = fmt.Sprint(":", port)

// A rig joins a client to a server.
type rig struct {
	client, server *testnet.Namespace
	// addr is where the client finds the server.
	addr netip.Addr
	// link is what a Duet program or netd opens.
	link string
	// dir is DUET_DIR, once the rig belongs to an instance.
	dir string
	// devices are the ends of what joins the two.
	devices []testnet.Device
	// files are for both ends to inherit.
	files []*os.File
	parts []io.Closer
}

func (r *rig) at(port uint16) netip.AddrPort { return netip.AddrPortFrom(r.addr, port) }
func (r *rig) target() string                { return r.at(port).String() }

func (r *rig) close() {
	for _, part := range r.parts {
		_ = part.Close() // the kernel removes what remains when we exit
	}
}

func (r *rig) env() []string {
	return []string{"DUET_LINK=" + r.link, "DUET_ADDR=" + r.duetAddr(), "DUET_GATEWAY="}
}

// duetAddr is the setting that gives a Duet program or netd its address.
func (r *rig) duetAddr() string {
	if r.addr == testnet.KernelAddr.Addr() && r.link != "kernel" {
		return "host"
	}
	if r.addr.Is6() {
		return testnet.DuetAddr6.String()
	}
	return testnet.DuetAddr.String()
}

func kernelRig() (*rig, error) { return vethRig("kernel", testnet.KernelAddr) }
func xdpRig() (*rig, error)    { return vethRig("xdp:"+testnet.ServerDevice, testnet.DuetAddr) }
func hostRig() (*rig, error)   { return vethRig("xdp:"+testnet.ServerDevice, testnet.KernelAddr) }
func dpdkRig() (*rig, error) {
	return vethRig("dpdk:net_af_packet0,iface="+testnet.ServerDevice, testnet.DuetAddr)
}

func vethRig(link string, addr netip.Prefix) (*rig, error) {
	veth, err := testnet.NewVeth(testnet.VethOptions{KernelAddr: addr == testnet.KernelAddr})
	if err != nil {
		return nil, err
	}
	return &rig{
		client: veth.Client.Namespace, server: veth.Server.Namespace,
		addr: addr.Addr(), link: link, devices: []testnet.Device{veth.Client, veth.Server}, parts: []io.Closer{veth},
	}, nil
}

// bridgedRig leads to dedicatedAddr through either of two links.
func bridgedRig() (*rig, error) {
	bridge, err := testnet.NewBridge(testnet.PortOptions{}, testnet.PortOptions{})
	if err != nil {
		return nil, err
	}
	return &rig{
		client: bridge.Client.Namespace, server: bridge.Server,
		addr: dedicatedAddr.Addr(), link: sharedLink, parts: []io.Closer{bridge},
	}, nil
}

// soleNamespaceRig puts client and server in one namespace.
func soleNamespaceRig(link string, addr netip.Addr) (*rig, error) {
	ns, err := testnet.NewNamespace()
	if err != nil {
		return nil, err
	}
	return &rig{client: ns, server: ns, addr: addr, link: link, parts: []io.Closer{ns}}, nil
}

func loopbackRig(link string) func() (*rig, error) {
	return func() (*rig, error) { return soleNamespaceRig(link, netip.MustParseAddr("127.0.0.1")) }
}

// tapRig has the client's kernel on one side of a TAP device, and leaves the other to Duet.
func tapRig() (*rig, error) {
	r, err := soleNamespaceRig("tap:"+tapName, testnet.DuetAddr.Addr())
	if err != nil {
		return nil, err
	}
	tap := &netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP}
	tap.Name = tapName
	if err = r.client.Do(func() error { return netlink.LinkAdd(tap) }); err == nil {
		device := r.client.Device(tapName)
		r.devices = []testnet.Device{device}
		err = errors.Join(device.AddAddr(testnet.ClientAddr), device.SetUp(true))
	}
	if err != nil {
		r.close()
		return nil, fmt.Errorf("make a TAP device: %w", err)
	}
	return r, nil
}

func ringRig() (*rig, error) {
	r, err := soleNamespaceRig("", testnet.DuetAddr.Addr())
	if err != nil {
		return nil, err
	}
	files, err := shmlink.Create()
	if err != nil {
		r.close()
		return nil, err
	}
	r.files, r.parts = files, append(r.parts, files)
	return r, nil
}
