//go:build dpdk && linux && cgo

package dpdk

import (
	"bytes"
	"net/netip"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

const patience = 10 * time.Second

var options = driver.Options{Addrs: []netip.Addr{testnet.DuetAddr.Addr()}}

func openIn(t *testing.T, ns *testnet.Namespace, device string, o driver.Options) nic.Link {
	t.Helper()
	return testrig.In(t, ns, func() (nic.Link, error) { return Open(device, o) })
}

// keepOpen is openIn for a link that lasts until the test ends. Close fails
// unless every mbuf is back.
func keepOpen(t *testing.T, ns *testnet.Namespace, device string, o driver.Options) nic.Link {
	t.Helper()
	l := openIn(t, ns, device, o)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

func openError(ns *testnet.Namespace, device string) error {
	return ns.Do(func() error {
		l, err := Open(device, options)
		if err == nil {
			_ = l.Close()
		}
		return err
	})
}

// assertExplains checks for one line with the cause and, after it, the cure.
func assertExplains(t *testing.T, err error, cause, cure string) {
	t.Helper()
	require.Error(t, err)
	assert.Regexp(t, `^[^\n]*\Q`+cause+`\E[^\n]*\Q`+cure+`\E[^\n]*$`, err.Error())
}

// nextFrame polls until the queue has a frame, and returns a copy.
func nextFrame(t *testing.T, q nic.Queue) nic.Frame {
	t.Helper()
	var batch [1]nic.Frame
	for start := time.Now(); time.Since(start) < patience; time.Sleep(100 * time.Microsecond) {
		n, err := q.Receive(batch[:])
		require.NoError(t, err)
		if n == 1 {
			return nic.Frame{Data: bytes.Clone(batch[0].Data), Checksum: batch[0].Checksum}
		}
	}
	require.FailNow(t, "no frame came")
	return nic.Frame{}
}

func TestOpenExplainsItsFailures(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	ns := rig.Server.Namespace
	keepOpen(t, ns, "net_tap7,iface=taken", options)
	keepOpen(t, ns, "net_af_packet7,iface=server0,framecnt=16", options)
	keepOpen(t, ns, "net_memif7,role=server,socket=taken", options)
	for _, c := range []struct{ device, cause, cure string }{
		{"", "no device name", "give a PCI address"},
		{"eth0", "no device name", "net_af_packet0,iface="},
		{"net_tap0\n", "control character", "remove it"},
		{"net_nothing0", "cannot attach", "driver is installed"},
		{"ffff:00:00.0", "no such device", "dpdk-devbind.py --status"},
		{"net_tap0,iface", "incomplete", "key=value"},
		{"net_tap0,,iface=x", "incomplete", "key=value"},
		{"net_tap0,colour=red", "colour", "iface, mac"},
		{"net_tap0,mac=red", "cannot attach", "check the name and arguments"},
		{"net_memif0,colour=red", "colour", "role, id"},
		{"net_memif0,rsize=99", "ring size", "check the name and arguments"},
		{"net_tap0,mtu=9001", "out of range", "68 to 9000"},
		{"net_tap0,iface=server0", "not a multi-queue TAP", "choose another name"},
		{"net_tap0,iface=sixteen-letters-", "no interface name", "at most 15"},
		{"net_tap0,iface=taken", "busy", "stop the program"},
		{"net_tap0,remote=server0", "remote=", "use net_af_packet"},
		{"net_tap7,iface=other", "busy", "name another device"},
		{"net_af_packet0", "no interface", "iface=NAME"},
		{"net_af_packet0,iface=absent", "no such device", "ip link"},
		{"net_af_packet0,iface=lo", "not an Ethernet interface", "choose one"},
		{"net_af_packet0,iface=server0", "busy", "other link"},
		{"net_af_packet0,iface=server0,framesz=2048", "cut the peer's super-frames", "remove framesz="},
		{"net_af_packet0,iface=server0,qpairs=-1", "out of range", "1 to 16"},
		{"net_af_packet0,iface=server0,mtu=1400", "the interface's", "ip link set server0 mtu 1400"},
		{"net_memif0,role=both", "unknown", "role=server"},
		{"net_memif0,socket=nobody", "refused", "start it first"},
		{"net_memif0,role=server,socket=taken", "in use", "another id="},
		{"net_memif0,role=server,socket=/absent/s,socket-abstract=no", "no such file", "another socket="},
		{"net_memif0,socket=taken,id=5", "did not accept", "id= and secret="},
	} {
		t.Run(c.device, func(t *testing.T) { assertExplains(t, openError(ns, c.device), c.cause, c.cure) })
	}
	_, err := Open("net_tap0", driver.Options{PortsOnly: true})
	assertExplains(t, err, "cannot share the kernel's address", "xdp:")
	_, err = Open("net_tap0", driver.Options{VLAN: 4095})
	assertExplains(t, err, "VLAN 4095", "DUET_VLAN")

	// No failure has left anything in the way.
	assert.NoError(t, openError(ns, "net_tap0"))
	assert.NoError(t, openError(ns, "net_memif0,socket=taken"))
}

func TestOpenNamesTheMissingCapability(t *testing.T) {
	ns := testrig.Veth(t, testnet.VethOptions{}).Server.Namespace
	for _, c := range []struct {
		device      string
		capability  int
		cause, cure string
	}{
		{"net_tap0", unix.CAP_NET_ADMIN, "not permitted", "CAP_NET_ADMIN"},
		{"net_af_packet0,iface=server0", unix.CAP_NET_RAW, "not permitted", "CAP_NET_RAW"},
		{"net_af_packet0,iface=server0", unix.CAP_NET_ADMIN, "not permitted", "CAP_NET_ADMIN"},
		{"net_af_packet0,iface=server0,framecnt=8192,qpairs=16", unix.CAP_IPC_LOCK, "over the limit", "CAP_IPC_LOCK"},
	} {
		var before unix.Rlimit
		require.NoError(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &before))
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: min(before.Cur, 8<<20), Max: before.Max}))
		done := make(chan error)
		go func() {
			runtime.LockOSThread() // for good: the thread ends with the goroutine
			header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
			assert.NoError(t, unix.Capget(&header, &sets[0]))
			sets[0].Effective &^= 1 << c.capability
			assert.NoError(t, unix.Capset(&header, &sets[0]))
			done <- openError(ns, c.device)
		}()
		err := <-done
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &before))
		assertExplains(t, err, c.cause, c.cure)
	}
}

func TestStageRefusesWhatWouldNotFit(t *testing.T) {
	q := keepOpen(t, testrig.Namespace(t), "net_tap0", options).Queues()[0]
	assert.Nil(t, q.Stage(-1, nic.Offload{}))
	assert.Nil(t, q.Stage(1515, nic.Offload{}))
	assert.Nil(t, q.Stage(60, nic.Offload{ChecksumStart: 60000, ChecksumOffset: 16}))
	assert.Len(t, q.Stage(1514, nic.Offload{}), 1514) // never flushed, and still back at Close
}

func TestIntervalGrowsWithIdleTime(t *testing.T) {
	assert.Equal(t, minInterval, intervalAfter(0))
	assert.Equal(t, time.Millisecond, intervalAfter(8*time.Millisecond))
	assert.Equal(t, maxInterval, intervalAfter(time.Hour))
}
