//go:build linux

package e2e

import (
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	bpflink "github.com/cilium/ebpf/link"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// A deployment is one way to run the program peer on an interface of the server.
type deployment struct {
	name      string
	options   string // of the link
	onKernel  bool
	hostAddrs bool
	netd      bool
}

var (
	onKernel        = deployment{name: "kernel", onKernel: true, hostAddrs: true}
	everyDeployment = []deployment{onKernel, {name: "program"}, {name: "host's address", hostAddrs: true}, {name: "netd", netd: true}}
)

// startOn makes the device the rig's server.
func (d deployment) startOn(t *testing.T, r *rig, device testnet.Device) {
	t.Helper()
	r.server, r.duetLink = device, "xdp:"+device.Name+d.options
	addr := testnet.DuetAddr.String()
	if d.hostAddrs {
		require.NoError(t, device.AddAddr(testnet.DuetAddr))
		addr = "host"
	}
	switch {
	case d.onKernel:
		r.env = []string{"DUET_LINK=kernel"}
	case d.netd:
		n := r.startNetd(t, "--addr", addr)
		n.launch(t, n.app(nil, "peer"))
		return
	default:
		r.env = []string{"DUET_LINK=" + r.duetLink, "DUET_ADDR=" + addr}
	}
	r.start(t, "peer")
}

// forEach runs the tests at once, since they mostly wait.
func forEach(t *testing.T, deployments []deployment, test func(*testing.T, deployment)) {
	var tests sync.WaitGroup
	defer tests.Wait()
	for _, d := range deployments {
		tests.Go(func() { t.Run(d.name, func(t *testing.T) { test(t, d) }) })
	}
}

func runIn(t *testing.T, ns *testnet.Namespace, commands ...string) {
	t.Helper()
	for _, line := range commands {
		words := strings.Fields(line)
		output, err := ns.Run(exec.Command(words[0], words[1:]...))
		require.NoError(t, err, "%s: %s", line, output)
	}
}

func TestQueuesThatAreAddedAreServed(t *testing.T) {
	t.Parallel()
	const native = ",hook=native"
	forEach(t, []deployment{
		onKernel, {name: "tc"},
		{name: "native", options: native}, {name: "native on the host's address", options: native, hostAddrs: true},
		{name: "netd", options: native, netd: true}, {name: "netd on the host's address", options: native, netd: true, hostAddrs: true},
	}, func(t *testing.T, d deployment) {
		r := newRig(t, xdpLink, testnet.VethOptions{Queues: 4})
		setQueues := func(device testnet.Device, count int) error {
			return device.Namespace.Do(func() error { return ethtool.SetQueues(device.Name, count) })
		}
		require.NoError(t, setQueues(r.client, 1))
		require.NoError(t, setQueues(r.server, 1))
		require.NoError(t, r.client.AwaitCarrier())
		d.startOn(t, r, r.server)
		var conns []net.Conn
		requireTraffic := func() {
			for _, c := range conns {
				requireEcho(t, renewed(c), 3000)
			}
			for range 16 { // The chance that none uses a new queue is 1 in 4^16.
				conns = append(conns, r.openEcho(t))
			}
		}
		requireTraffic()
		require.NoError(t, setQueues(r.server, 4))
		require.NoError(t, setQueues(r.client, 4))
		requireTraffic()

		// The kernel refuses to remove a queue that has a socket. The tc hook has none on the new ones.
		require.NoError(t, setQueues(r.client, 2))
		if err := setQueues(r.server, 2); d.options == native {
			assert.ErrorIs(t, err, unix.EINVAL)
		} else {
			assert.NoError(t, err)
		}
		requireTraffic()
	})
}

// A lower device joins the segments of a stream, and the upper one gets frames that are longer than its MTU.
func TestUploadsCrossADeviceAboveGRO(t *testing.T) {
	t.Parallel()
	const size = 4 * mib
	uppers := map[string]func(*testing.T, *rig){
		"macvtap": func(t *testing.T, r *rig) {
			runIn(t, r.server.Namespace, "ip link add link server0 name upper0 up type macvtap mode bridge")
			setSysctl(t, r.server, "ipv4", "arp_ignore", 1) // or the lower device would answer for the host's address too
		},
		"vxlan": func(t *testing.T, r *rig) {
			const tunnel = "ip link add upper0 up type vxlan id 7 dstport 4789 remote "
			runIn(t, r.server.Namespace, "ip addr add 198.18.9.2/24 dev server0", tunnel+"198.18.9.1 dev server0")
			runIn(t, r.client.Namespace, "ip addr flush dev client0", "ip addr add 198.18.9.1/24 dev client0", tunnel+"198.18.9.2 dev client0")
			r.client.Name = "upper0"
			r.addClientAddrs(t)
		},
	}
	for kind, addUpper := range uppers {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			forEach(t, append(everyDeployment[:3:3], deployment{name: "generic", options: ",hook=generic"}), func(t *testing.T, d deployment) {
				r := newRig(t, xdpLink, testnet.VethOptions{})
				runIn(t, r.client.Namespace, "ethtool -K client0 tso off")
				runIn(t, r.server.Namespace, "ethtool -K server0 gro on")
				addUpper(t, r)
				d.startOn(t, r, r.server.Namespace.Device("upper0"))
				c := r.dialPeer(t)
				upload(t, c, size)
				assert.Less(t, tcpInfo(t, c).Bytes_retrans, uint64(size/4), "bytes that were sent again")
				attrs, err := r.server.Attrs()
				require.NoError(t, err)
				assert.Greater(t, attrs.Statistics.RxBytes/attrs.Statistics.RxPackets, uint64(attrs.MTU), "the frames were joined")
				download(t, r.dialPeer(t), size)
			})
		})
	}
}

// Cilium delivers to a container in this way, which passes the veth's own receive path by.
func TestFramesThatAreRedirectedToThePeerArrive(t *testing.T) {
	t.Parallel()
	forEach(t, everyDeployment, func(t *testing.T, d deployment) {
		r := newRig(t, xdpLink, testnet.VethOptions{})
		node, pod := r.server, testrig.Namespace(t).Device("pod0")
		toPod := node.Namespace.Device("lxc0")
		joinByVeth(t, toPod, pod)
		redirect(t, node, asm.FnRedirectPeer, toPod)
		redirect(t, toPod, asm.FnRedirect, node)
		// The client's frames must look addressed to the node, or else the pod's kernel ignores them.
		require.NoError(t, node.Namespace.Netlink().LinkSetHardwareAddr(linkOf(t, node), linkOf(t, pod).Attrs().HardwareAddr))
		d.startOn(t, r, pod)
		upload(t, r.dialPeer(t), mib)
		download(t, r.dialPeer(t), mib)
		requireEcho(t, r.dial(t, "udp", netip.AddrPortFrom(duetIP, peerAddr.Port())), 1000)
	})
}

// redirect has a helper of the kernel's pass all that arrives on one device to another.
func redirect(t *testing.T, from testnet.Device, helper asm.BuiltinFunc, to testnet.Device) {
	t.Helper()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.Mov.Imm(asm.R1, int32(linkOf(t, to).Attrs().Index)), asm.Mov.Imm(asm.R2, 0), helper.Call(), asm.Return(),
	}})
	require.NoError(t, err)
	defer program.Close()
	index := linkOf(t, from).Attrs().Index
	attached := testrig.In(t, from.Namespace, func() (bpflink.Link, error) {
		return bpflink.AttachTCX(bpflink.TCXOptions{Interface: index, Program: program, Attach: ebpf.AttachTCXIngress})
	})
	t.Cleanup(func() { _ = attached.Close() })
}
