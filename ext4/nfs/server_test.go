package nfs

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testdisk"
	v3 "github.com/duet/duet/internal/testkit/testdisk/nfsclient"
)

func requireHangUp(t *testing.T, conn net.Conn) {
	t.Helper()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	n, err := io.Copy(io.Discard, conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	require.Zero(t, n)
}

// disguised makes every client seem to be at one address.
type disguised struct {
	net.Listener
	as string
}

type disguisedConn struct {
	net.Conn
	as net.Addr
}

func (c disguisedConn) RemoteAddr() net.Addr { return c.as }

func (ln disguised) Accept() (net.Conn, error) {
	conn, err := ln.Listener.Accept()
	return disguisedConn{conn, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(ln.as))}, err
}

func TestOnlyNamedClientsConnect(t *testing.T) {
	fsys, subnet := open(t, emptyDisk()), []netip.Prefix{netip.MustParsePrefix("198.18.0.0/24")}
	all6, link6 := []netip.Prefix{netip.MustParsePrefix("::/0")}, []netip.Prefix{netip.MustParsePrefix("fe80::/64")}
	for _, test := range []struct {
		clients  []netip.Prefix
		from     string
		admitted bool
	}{
		{nil, "[::1]:700", true}, {nil, "198.18.0.1:700", false},
		{subnet, "198.18.0.1:700", true}, {subnet, "[::ffff:198.18.0.1]:700", true},
		{subnet, "198.18.1.1:700", false}, {subnet, "127.0.0.1:700", false},
		{nil, "[2001:2::1]:700", false}, {subnet, "[2001:2::1]:700", false},
		{all6, "[2001:2::1]:700", true}, {all6, "[::ffff:198.18.0.1]:700", false},
		{link6, "[fe80::1%eth0]:700", true}, {link6, "[2001:2::1]:700", false},
	} {
		ln := listen(t)
		serve(t, Config{Clients: test.clients}, disguised{ln, test.from}, fsys)
		if c := dial(t, ln.Addr(), 0); test.admitted {
			c.Root()
		} else {
			requireHangUp(t, c.Conn)
		}
	}
}

func TestServesAUnixSocket(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path must be short
	ln, err := net.Listen("unix", "socket")
	require.NoError(t, err)
	serve(t, Config{}, ln, open(t, emptyDisk()))
	assert.Len(t, dial(t, ln.Addr(), 0).Root(), handleSize)
}

func TestABrokenListenerEndsServe(t *testing.T) {
	ln := listen(t)
	require.NoError(t, ln.Close())
	assert.ErrorIs(t, Config{Portmap: listen(t)}.Serve(t.Context(), ln, open(t, emptyDisk())), net.ErrClosed)
}

func TestPortmapperNamesThePort(t *testing.T) {
	portmap := listen(t)
	r := export(t, Config{Portmap: portmap}, open(t, emptyDisk()))
	c, port := dial(t, portmap.Addr(), 0), r.addr.(*net.TCPAddr).Port
	const udp, lockManager = 17, 100021
	assert.Equal(t, port, c.Call(v3.Portmap, 2, 3, v3.NFS, 3, protocolTCP, 0).Int())
	assert.Equal(t, port, c.Call(v3.Portmap, 2, 3, v3.Mount, 3, protocolTCP, 0).Int())
	assert.Equal(t, port, c.Call(v3.Portmap, 2, 3, v3.Portmap, 2, protocolTCP, 0).Int(), "rpcinfo -p asks this first")
	assert.Zero(t, c.Call(v3.Portmap, 2, 3, v3.NFS, 3, udp, 0).Int())
	assert.Zero(t, c.Call(v3.Portmap, 2, 3, lockManager, 4, protocolTCP, 0).Int())
	assert.Equal(t, v3.Args{true, v3.NFS, 3, 6, port, true, v3.Mount, 3, 6, port, false}.Encode(), c.Call(v3.Portmap, 2, 4).Rest)
	assert.Equal(t, fmt.Sprintf("127.0.0.1.%d.%d", port/256, port%256), c.Call(v3.Portmap, 4, 3, v3.NFS, 3, "tcp", "", "").Text())
}

func TestCallsThatCannotRun(t *testing.T) {
	r := newRig(t)
	accepted := func(words ...int) []int { return append([]int{0, 0, 0}, words...) }
	manyGroups := append(v3.Args{0, "", 0, 0, 17}.Encode(), make([]byte, 17*4)...)
	for i, test := range []struct {
		record []byte
		want   []int
	}{
		{r.Record(100021, 4, 0), accepted(acceptNoProgram)},
		{r.Record(v3.NFS, 4, 0), accepted(acceptNoVersion, 3, 3)},
		{r.Record(v3.NFS, 3, 22), accepted(acceptNoProcedure)},
		{r.Record(v3.Portmap, 2, 5), accepted(acceptNoProcedure)}, // CALLIT
		{r.Record(v3.NFS, 3, v3.Mkdir, r.root, "dir", true), accepted(acceptGarbage)},
		{r.Record(v3.NFS, 3, v3.Create, r.root, "file", 3, noSettings), accepted(acceptGarbage)},
		{v3.Args{0, 0, 3}.Encode(), []int{1, deniedVersion, 2, 2}},
		{v3.Args{0, 0, 2, v3.NFS, 3, 0, 6, "", 0, ""}.Encode(), []int{1, deniedAuth, authBadCredentials}},
		{v3.Args{0, 0, 2, v3.NFS, 3, 0, authSys, manyGroups, 0, ""}.Encode(), []int{1, deniedAuth, authBadCredentials}},
	} {
		r.Send(test.record)
		reply := r.Receive()
		assert.Equal(t, test.want, reply.Ints(len(reply.Rest) / 4)[2:], "case %d", i)
	}
	names, err := fs.Glob(r.fsys, "*")
	require.NoError(t, err)
	assert.Equal(t, []string{"lost+found"}, names)
}

func TestRecords(t *testing.T) {
	r := newRig(t)
	record := r.Record(v3.NFS, 3, v3.Getattr, r.root)
	_, err := r.Conn.Write(bytes.Join([][]byte{{0, 0, 0, 5}, record[:5], {0, 0, 0, 0}}, nil))
	require.NoError(t, err)
	r.Send(record[5:])
	assert.Equal(t, []int{r.XID, 1, 0, 0, 0, 0, 0}, r.Receive().Ints(7))

	for _, bad := range []string{"\xff\xff\xff\xff", "GET / HTTP/1.1\r\n", "\x80\x00\x00\x00"} {
		conn := r.as(0).Conn
		_, err := io.WriteString(conn, bad)
		require.NoError(t, err)
		requireHangUp(t, conn)
	}
}

func TestARetransmissionGetsTheFirstAnswer(t *testing.T) {
	r := newRig(t)
	r.create(r.root, "file", 0o644)
	remove := r.Record(v3.NFS, 3, v3.Remove, r.root, "file")
	r.Send(remove)
	r.Send(remove)
	first := r.Receive()
	assert.Equal(t, first.Rest, r.Receive().Rest)
	assert.Zero(t, first.Ints(7)[6])

	r.XID--
	assert.Equal(t, errNoEnt, r.Status(v3.Remove, r.root, "the same XID, but another call"))
	assert.Equal(t, errNoEnt, r.Status(v3.Remove, r.root, "file"))
}

func TestTheReplyCacheIsBoundedInSizeAndAge(t *testing.T) {
	var cache replyCache
	now := time.Unix(0, 0)
	for xid := range uint32(3 * cachedReplies) {
		cache.enter(replyKey{xid: xid}, now)
	}
	assert.Len(t, cache.byKey, cachedReplies)
	_, repeated := cache.enter(replyKey{xid: 2*cachedReplies + 1}, now)
	assert.True(t, repeated)
	_, repeated = cache.enter(replyKey{xid: 2*cachedReplies + 1}, now.Add(replyLife))
	assert.False(t, repeated)
}

func TestACallDoesNotWaitForAnothersFlush(t *testing.T) {
	var stalled atomic.Bool
	proceed, disk := make(chan struct{}), emptyDisk()
	disk.BeforeSync = func() error {
		if stalled.Load() {
			<-proceed
		}
		return nil
	}
	r := export(t, Config{}, open(t, disk))
	file := r.create(r.root, "file", 0o644)
	stalled.Store(true) // before the write, which the periodic commit might flush
	release := sync.OnceFunc(func() { close(proceed) })
	defer release()
	r.Write(file, 0, unstable, []byte("x"))
	r.Send(r.Record(v3.NFS, 3, v3.Commit, file, uint64(0), 0))
	commit := r.XID
	r.OK(v3.Getattr, r.root)

	go r.stop() // the call in progress still gets its reply
	release()
	assert.Equal(t, []int{commit, 1, 0, 0, 0, 0, 0}, r.Receive().Ints(7))
	requireHangUp(t, r.Conn)
}

func TestAClientThatDoesNotReadHoldsUpOnlyItself(t *testing.T) {
	r := newRig(t)
	file := r.create(r.root, "file", 0o644)
	r.Write(file, 0, unstable, testdisk.Bytes(1, maxTransfer))
	const calls = serverMemory/maxTransfer + 50
	deaf := r.as(0)
	for range calls {
		deaf.Send(deaf.Record(v3.NFS, 3, v3.Read, file, uint64(0), maxTransfer))
	}
	for range 3 {
		data, _ := r.Read(file, 0, maxTransfer)
		require.Len(t, data, maxTransfer)
	}
	answered := map[int]bool{}
	for range connectionCalls + 1 { // so it is read again
		answered[deaf.Receive().Int()] = true
	}
	assert.Len(t, answered, connectionCalls+1)
}
