//go:build guest && linux

package guest

import (
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet/guest"
)

var switchCount = flag.Int("switches", 100, "switches between netd and the virtual functions")

// These are the names in docs/sriov.md.
const (
	physicalFunction = "eth1"
	firstVF          = "0000:01:10.0"
	secondVF         = "0000:01:10.2"
	firstVFHost      = "198.18.0.10"
)

var vfMACs = []string{"02:00:00:00:01:00", "02:00:00:00:01:01"}

// TestSRIOV follows docs/sriov.md on an igb, and runs each of the page's shell blocks as it is written.
func TestSRIOV(t *testing.T) {
	if !guest.Inside() {
		m := networkMachine(t, guest.CurrentKernel, append([]string{"igb", "igbvf", "8021q"}, guest.VFIOModules...), guest.IGB(igbSlot))
		m.Programs = append(m.Programs, "bash", "basename", "chown", "modprobe", "readlink")
		m.Files["/sriov.md"] = "../../docs/sriov.md"
		guest.Run(t, m)
		return
	}
	r, page := newRig(t), readManual(t, "/sriov.md")
	r.adopt(t, map[guest.Slot]string{igbSlot: physicalFunction})
	require.NoError(t, os.MkdirAll("/etc/security", 0o755))
	require.Contains(t, r.shell(t, page.block(t, "sriov_numvfs")), firstVF)
	r.shell(t, page.block(t, "spoofchk"))
	r.shell(t, page.block(t, "trust on"))
	r.shell(t, page.block(t, "driver_override"))
	r.shell(t, page.block(t, "nr_hugepages"))
	r.shell(t, page.block(t, "chown web"))
	limitLockedMemory(t, unix.RLIM_INFINITY) // as a login would, after that block
	r.awaitCarrier(t, true)

	hello := page.command(t, "DUET_LINK=dpdk:")
	netd, leased := page.command(t, "duet netd"), page.command(t, "shared:dedicated")
	switchHello, trial := page.block(t, "duet switch"), page.block(t, "doctor --try")
	require.Empty(t, page.untaken(), "this test must run every block of the page")

	run := func(name string, test func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			awaitNoPrograms(t)
			useDir(t)
			test(t)
		})
	}
	run("doctor", func(t *testing.T) { t.Log(r.shell(t, trial)) })
	run("http", func(t *testing.T) {
		program := r.start(t, root, nil, hello...)
		requireHello(t, program, firstVFHost+":80")
		r.requireNeighbour(t, firstVFHost, true, vfMACs[0])
		require.Zero(t, program.stop(t, syscall.SIGTERM))
	})
	run("bulk", func(t *testing.T) {
		r.echoesBulk(t, firstVFHost, "DUET_LINK=dpdk:"+firstVF, "DUET_ADDR="+firstVFHost+"/24")
	})
	run("ipv6-and-vlan", r.joinsNetworks)
	run("resets", r.ownsVF)
	run("leased-http", func(t *testing.T) {
		r.awaitStatus(t, r.start(t, root, nil, netd...), firstVF+", free")
		const host = "198.18.0.19" // the pool's highest
		program := r.start(t, web, nil, leased...)
		requireHello(t, program, host+":8080")
		require.Contains(t, r.shell(t, switchHello), "is now direct")
		r.requireNeighbour(t, host, true, vfMACs...)
		requireHello(t, program, host+":8080")
		require.Zero(t, program.stop(t, syscall.SIGTERM))
	})
	run("leased-three", func(t *testing.T) {
		r.leasesVFs(t, r.start(t, root, nil, netd...))
	})
	run("without-dpdk", r.usesKernelsVF)
}

// joinsNetworks needs the VF's filters: that for multicast to be found by IPv6's neighbour discovery, and that for VLANs.
func (r *rig) joinsNetworks(t *testing.T) {
	r.joinVLAN(t)
	r.clientShell(t, "ip addr add 2001:2::1/64 nodad dev "+r.client.Name)
	serves := func(host string, env ...string) {
		peer := r.start(t, root, append(env, "DUET_LINK=dpdk:"+firstVF), "peer")
		// Duet's own announcement must not stand in for an answer.
		hangUp(t, dialEcho(t, peer, host))
		r.clientShell(t, "ip neigh flush to "+host)
		conn := dialEcho(t, peer, host)
		require.NoError(t, echo(conn, chunk(0)), "%v", env)
		hangUp(t, conn)
		peer.stop(t, syscall.SIGTERM)
		awaitNoPrograms(t)
	}
	serves("2001:2::10", "DUET_ADDR=2001:2::10/64")
	serves("198.18.100.10", "DUET_ADDR=198.18.100.10/24", "DUET_VLAN=100")
	r.shell(t, "ip link set "+physicalFunction+" vf 0 vlan 100")
	defer r.shell(t, "ip link set "+physicalFunction+" vf 0 vlan 0")
	serves("198.18.100.11", "DUET_ADDR=198.18.100.11/24")
}

// usesKernelsVF gives the second VF back to the kernel's driver, and runs xdp: on it.
func (r *rig) usesKernelsVF(t *testing.T) {
	r.shell(t, fmt.Sprintf("cd /sys/bus/pci; echo > devices/%s/driver_override; echo %[1]s > drivers/vfio-pci/unbind; echo %[1]s > drivers_probe", secondVF))
	links, err := netlink.LinkList()
	require.NoError(t, err)
	i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().HardwareAddr.String() == vfMACs[1] })
	require.NotEqual(t, -1, i, "the VF has no interface")
	r.take(t, links[i], "eth1v1")
	r.sharesWithHost(t, xdpCase{link: "eth1v1", setUp: "ip link set eth1v1 up", tearDown: "ip link set eth1v1 down"}, "198.18.0.30", "198.18.0.40")
}

// A tenant is a program with one connection that is idle and another that is busy.
type tenant struct {
	host string
	idle net.Conn
	busy *transfer
}

func (r *rig) startTenant(t *testing.T, link, host, addr string) *tenant {
	peer := r.start(t, web, []string{"DUET_LINK=" + link, "DUET_ADDR=" + addr}, "peer")
	return &tenant{host: host, idle: dialEcho(t, peer, host), busy: startTransfer(t, dialEcho(t, peer, host), retry)}
}

func (p *tenant) reaches(t *testing.T, other *tenant) {
	conn, err := net.DialTimeout("tcp", p.host+":7000", patience)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(2*patience)))
	_, err = fmt.Fprintf(conn, "ask %s:7000\n", other.host)
	require.NoError(t, err)
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Regexp(t, " "+p.host+`:\d+ `+other.host+":7000$", string(answer))
}

func (p *tenant) finish(t *testing.T) {
	p.busy.finish(t)
	require.NoError(t, p.idle.SetDeadline(time.Now().Add(patience)))
	require.NoError(t, echo(p.idle, []byte("still open")))
}

func (r *rig) ownsVF(t *testing.T) {
	p := r.startTenant(t, "dpdk:"+firstVF, firstVFHost, firstVFHost+"/24")
	p.busy.awaitProgress(t)
	for _, upset := range r.upsets() {
		upset(t)
		p.busy.awaitProgress(t)
	}
	p.finish(t)
}

// leasesVFs passes two VFs round three programs, so that each program has each VF in turn.
func (r *rig) leasesVFs(t *testing.T, netd *server) {
	awaitFree := func() {
		r.awaitStatus(t, netd, firstVF+", free")
		r.awaitStatus(t, netd, secondVF+", free")
	}
	awaitFree()
	var tenants []*tenant
	for i := range 3 {
		host := fmt.Sprintf("198.18.0.%d", 11+i)
		tenants = append(tenants, r.startTenant(t, "shared:dedicated", host, host))
	}
	move := func(p *tenant, mode string) {
		r.move(t, p.host, mode)
		r.requireNeighbour(t, p.host, mode == "direct", vfMACs...)
		p.busy.awaitProgress(t)
	}
	move(tenants[0], "direct")
	move(tenants[1], "direct")
	output, err := r.run(t, root, nil, "duet", "switch", tenants[2].host, "direct")
	require.Error(t, err, "both VFs are taken: %s", output)
	// These frames stay inside the NIC: between two VFs, and between a VF and netd.
	for i, from := range tenants {
		from.reaches(t, tenants[(i+1)%len(tenants)])
	}
	for done := 2; done < *switchCount; done += 2 {
		move(tenants[0], "shared")
		move(tenants[2], "direct")
		tenants = slices.Concat(tenants[1:], tenants[:1])
	}

	for _, upset := range r.upsets() {
		upset(t)
		awaitFree() // A program whose VF has failed returns to netd by itself.
		for _, p := range tenants {
			p.busy.awaitProgress(t)
		}
		for _, p := range tenants[:2] {
			move(p, "direct")
		}
	}
	for _, p := range tenants {
		p.finish(t)
	}
}

// upsets returns what can befall a VF. Each returns once the NIC has its carrier again.
func (r *rig) upsets() []func(*testing.T) {
	flap := func(t *testing.T) {
		t.Log("the cable is pulled")
		igbSlot.SetCarrier(false)
		r.awaitCarrier(t, false)
		time.Sleep(time.Second)
		igbSlot.SetCarrier(true)
		r.awaitCarrier(t, true)
	}
	// The kernel's driver resets the NIC, and with it every VF, when the interface goes down.
	reset := func(pause time.Duration) func(*testing.T) {
		return func(t *testing.T) {
			t.Logf("the NIC is reset, and stays down for %v", pause)
			r.shell(t, "ip link set "+physicalFunction+" down")
			time.Sleep(pause)
			r.shell(t, "ip link set "+physicalFunction+" up")
			r.awaitCarrier(t, true)
		}
	}
	resetFunctions := func(t *testing.T) {
		t.Log("each VF is reset")
		r.shell(t, "for vf in /sys/class/net/"+physicalFunction+"/device/virtfn*; do echo 1 > $vf/reset; done")
	}
	return []func(*testing.T){flap, resetFunctions, reset(0), reset(5 * time.Second)}
}

func (r *rig) awaitCarrier(t *testing.T, want bool) {
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		state, err := os.ReadFile("/sys/class/net/" + physicalFunction + "/carrier")
		require.NoError(c, err)
		require.Equal(c, want, strings.TrimSpace(string(state)) == "1")
	}, patience, retry)
}
