package libos_test

import (
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	tp "github.com/duet/duet/libos/internal/testpair"
)

// withResolvConf is [testrig.Isolate] for a process that also has an /etc/resolv.conf of its own.
func withResolvConf(t *testing.T, text string) *testnet.Namespace {
	if !testrig.IsChild(t) {
		child := testrig.Child(t)
		child.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS} // Go then makes every mount private
		output, err := testrig.Namespace(t).Run(child)
		require.NoError(t, err, output)
		require.Contains(t, output, "--- PASS: "+t.Name())
		return nil
	}
	path := filepath.Join(tp.SocketPath(t), "..", "resolv.conf")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	require.NoError(t, syscall.Mount(path, "/etc/resolv.conf", "", syscall.MS_BIND, ""))
	return testrig.Isolate(t)
}

func TestTheSearchListLeadsWhereItDoesForNet(t *testing.T) {
	t.Parallel()
	ns := withResolvConf(t, "nameserver 127.0.0.1\nsearch a.test b.test\n")
	if ns == nil {
		return
	}
	// Both hosts answer, on the kernel and on the stack.
	for _, addr := range []string{tp.ServerHost + "/32", serverAddr6 + "/128"} {
		require.NoError(t, ns.Device("lo").AddAddr(netip.MustParsePrefix(addr)))
	}
	p, kernel := dualPair(t), openKernel(t)
	serveDNS(t, kernel, "127.0.0.1:53", dnsmessage.RCodeSuccess)
	serveDNS(t, p.Server, serverHost6+":53", dnsmessage.RCodeSuccess)
	require.NoError(t, second(kernel.Listen("tcp", ":80")))
	require.NoError(t, second(p.Server.Listen("tcp", ":80")))
	for address, want := range map[string]string{"db:80": tp.ServerHost, "db.b.test:80": serverHost6, "db.b.test.:80": serverHost6} {
		c, err := net.DialTimeout("tcp", address, tp.Patience)
		require.NoError(t, err)
		assert.Equal(t, want+":80", c.RemoteAddr().String(), "net: %s", address)
		require.NoError(t, c.Close())
		assert.Equal(t, want+":80", p.Dial(t, "tcp", address).RemoteAddr().String(), address)
	}
}

// answerLate answers each question after 1.5 s, which is after the next server has been asked.
func answerLate(c net.PacketConn) {
	for {
		buffer := make([]byte, 1500)
		n, from, err := c.ReadFrom(buffer)
		if err != nil {
			return
		}
		time.AfterFunc(1500*time.Millisecond, func() { _, _ = c.WriteTo(answer(buffer[:n], dnsmessage.RCodeSuccess, false), from) })
	}
}

func TestALateAnswerCountsAsItDoesForNet(t *testing.T) {
	t.Parallel()
	if withResolvConf(t, "nameserver 127.0.0.1\nnameserver 127.0.0.2\n") == nil {
		return
	}
	kernel := openKernel(t)
	go answerLate(listenUDP(t, kernel, "127.0.0.1:53"))
	listenUDP(t, kernel, "127.0.0.2:53")
	resolvers := map[string]*net.Resolver{"net": net.DefaultResolver}
	const late, silent, closed, failing = "198.18.0.2:1", "198.18.0.2:2", "198.18.0.2:3", "198.18.0.2:4"
	for name, next := range map[string]string{"silent": silent, "closed": closed, "failing": failing, "unroutable": "198.19.0.1"} {
		p := pairWithDNS(t, late+","+next)
		go answerLate(listenUDP(t, p.Server, late))
		listenUDP(t, p.Server, silent)
		serveDNS(t, p.Server, failing, dnsmessage.RCodeServerFailure)
		resolvers[name] = p.Client.Resolver()
	}
	lookups := map[string]<-chan error{}
	for name, resolver := range resolvers {
		lookups[name] = tp.Go(func() error {
			addrs, err := resolver.LookupHost(t.Context(), "db.test.")
			assert.Equal(t, []string{tp.ServerHost}, addrs, name)
			return err
		})
	}
	for name, lookup := range lookups {
		assert.NoError(t, tp.Await(t, lookup), name)
	}
}
