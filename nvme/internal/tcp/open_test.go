package tcp_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme"
)

func openError(t *testing.T, url string) error {
	t.Helper()
	_, err := nvme.Config{Timeout: patience}.Open(url)
	require.Error(t, err)
	return err
}

func TestBadURLsDialNothing(t *testing.T) {
	dialled := ""
	config := nvme.Config{Dial: func(_ context.Context, _, address string) (net.Conn, error) {
		dialled = address
		return nil, syscall.ECONNREFUSED
	}}
	for url, want := range map[string]string{
		"tcp:///" + nqn:                       "is no address",
		"tcp://h:0/" + nqn:                    "is no address",
		"tcp://h:70000":                       "is no address",
		"tcp://::1/" + nqn:                    "in brackets",
		"tcp://h/a b":                         "is no NQN",
		"tcp://h/" + strings.Repeat("n", 224): "at most 223 bytes",
		"tcp://h?ns=0":                        "is no namespace",
		"tcp://h?ns=4294967295":               "is no namespace",
		"tcp://h?digests=md5":                 "digests=header",
		"tcp://h?hostnqn=":                    "is no NQN",
		"tcp://h?tls":                         `"tls" is unknown`,
	} {
		_, err := config.Open(url)
		assert.ErrorContains(t, err, want, url)
		assert.Empty(t, dialled, url)
	}
	for url, want := range map[string]string{"tcp://h": "h:4420", "tcp://[::1]/n": "[::1]:4420", "tcp://h:9/n": "h:9"} {
		_, err := config.Open(url)
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		assert.Equal(t, want, dialled)
	}
}

func TestInfoFollowsTheTargetsLimits(t *testing.T) {
	dev := newTarget(t, profile{blockShift: 12, entries: 16, queues: 1}).open("")
	assert.Equal(t, nvme.Info{
		Transport: "tcp", Model: "test target", Serial: "serial", Size: diskSize, BlockSize: 4096,
		MaxTransfer: 128 << 10, MaxErase: 128 << 10, Queues: 1, Depth: 14,
		WriteCache: true, FUA: true, Discard: true, WriteZeroes: true,
	}, dev.Info())
	health, err := dev.Health()
	require.NoError(t, err)
	assert.Equal(t, 41, health.Celsius)
}

func TestSmallestQueueWorks(t *testing.T) {
	dev := newTarget(t, profile{entries: 2}).open("")
	write(t, dev, filled(1, 1<<20), 0)
	expect(t, dev, filled(1, 1<<20), 0)
}

func TestNamespaces(t *testing.T) {
	g := newTarget(t, profile{})
	assert.EqualValues(t, diskSize, g.open("").Size())
	assert.EqualValues(t, diskSize/2, g.open("ns=3").Size())
	assert.ErrorContains(t, openError(t, g.url()+"?ns=2"), "no namespace 2; give ns= one of [1 3]")
}

func TestDiscovery(t *testing.T) {
	only := newTarget(t, profile{})
	dev, err := nvme.Config{Timeout: patience}.Open(strings.TrimSuffix(only.root(), "/"))
	require.NoError(t, err)
	require.NoError(t, dev.Close())
	assert.ErrorContains(t, openError(t, only.root()+"nqn.typo"), "no such subsystem as nqn.typo; the target offers "+nqn)

	many := [][2]string{{"e", "1"}, {"d", "1"}, {"c", "1"}, {"c", "2"}, {"\x1b[2J", "1"}, {"b", "1"}, {"a", "1"}}
	assert.ErrorContains(t, openError(t, newTarget(t, profile{subsystems: many}).root()), "offers a, b, c, d, e;")
	assert.ErrorContains(t, openError(t, newTarget(t, profile{subsystems: [][2]string{}}).root()), "offers none")

	directory := newTarget(t, profile{subsystems: [][2]string{{nqn, only.port()}}})
	dev, err = nvme.Config{Timeout: patience}.Open(directory.root())
	require.NoError(t, err)
	write(t, dev, filled(7, 512), 0)
	require.NoError(t, dev.Close())
	assert.Equal(t, filled(7, 512), only.durable(0, 512), "the log's port is followed")
}

func TestHostNQN(t *testing.T) {
	g := newTarget(t, profile{})
	require.NoError(t, g.open("").Close())
	require.NoError(t, g.open("").Close())
	g.locked(func() {
		assert.True(t, strings.HasPrefix(g.hosts[0], "nqn."), g.hosts[0])
		assert.Equal(t, g.hosts[0], g.hosts[len(g.hosts)-1])
	})

	private := newTarget(t, profile{onlyHost: "nqn.2026-01.test:me"})
	assert.ErrorContains(t, openError(t, private.url()), "does not admit the host nqn.")
	private.open("hostnqn=nqn.2026-01.test:me")
}

func TestDeclinedDigestsAreAnError(t *testing.T) {
	assert.ErrorContains(t, openError(t, newTarget(t, profile{noDigests: true}).url()+"?digests"), "declines digests")
}

func TestSecondOpenerIsRefused(t *testing.T) {
	g := newTarget(t, profile{})
	dev := g.open("")
	assert.ErrorIs(t, openError(t, g.root()+"?ns=1&hostnqn=another"), syscall.EBUSY)
	write(t, dev, filled(1, 512), 0)
	require.NoError(t, dev.Close())
	expect(t, g.open(""), filled(1, 512), 0)
}

func TestCloseFlushesAndShutsDown(t *testing.T) {
	g := newTarget(t, profile{})
	dev := g.open("")
	write(t, dev, filled(1, 512), 0)
	require.NoError(t, dev.Close())
	assert.Equal(t, filled(1, 512), g.durable(0, 512))
	assert.EqualValues(t, 1, g.shutdowns.Load())
	g.await("every connection closes", func() (none bool) {
		g.locked(func() { none = len(g.sessions) == 0 })
		return none
	})
}

func TestWrongGreetings(t *testing.T) {
	response := func(at int, value byte) string {
		b := make([]byte, 128)
		b[0], b[2], b[4], b[14] = 1, 128, 128, 1
		b[at] = value
		return string(b)
	}
	for greeting, want := range map[string]string{
		"HTTP/1.1 400 Bad Request\r\n\r\n": `starts with "HTTP/1.1"`,
		"":                                 "no greeting",
		response(0, 1)[:100]:               "half a greeting",
		response(0, 3):                     "terminated the connection",
		response(8, 1):                     "version 1",
		response(10, 32):                   "CPDA",
		response(11, 1):                    "not asked for",
		response(14, 0):                    "MAXH2CDATA of 0",
	} {
		_, err := nvme.Config{Dial: func(context.Context, string, string) (net.Conn, error) {
			ours, theirs := net.Pipe()
			go func() {
				defer theirs.Close()
				_, _ = io.ReadFull(theirs, make([]byte, 128))
				_, _ = io.WriteString(theirs, greeting)
			}()
			return ours, nil
		}}.Open("tcp://h/" + nqn)
		assert.ErrorContains(t, err, want)
	}
}

// A countingConn counts writes.
type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(b []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(b)
}

func TestBatchIsOneWriteAndAllocatesNothing(t *testing.T) {
	g := newTarget(t, profile{inCapsule: 4096})
	var writes, dials atomic.Int64
	dev, err := nvme.Config{Timeout: 10 * patience, Queues: 1, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil || dials.Add(1) == 1 { // the admin queue
			return conn, err
		}
		return countingConn{conn, &writes}, nil
	}}.Open(g.url() + "?digests")
	require.NoError(t, err)
	defer dev.Close()
	q, err := dev.NewQueue()
	require.NoError(t, err)
	buffer, err := dev.Alloc(64 << 10)
	require.NoError(t, err)
	var batch []nvme.Command
	for i := range 8 {
		batch = append(batch, nvme.Command{Op: []nvme.Op{nvme.Read, nvme.Write}[i%2], Offset: int64(i) << 12, Data: buffer[i<<12:][:4096]})
	}
	batch = append(batch, nvme.Command{Op: nvme.Flush}, nvme.Command{Op: nvme.Discard, Offset: 1 << 20, Length: 4096})
	done := make([]nvme.Completion, 16)

	before := writes.Load()
	require.NoError(t, run(q, done, batch...))
	assert.EqualValues(t, 1, writes.Load()-before)

	batch = append(batch, nvme.Command{Op: nvme.Write, Offset: 2 << 20, Data: buffer[32<<10:]}) // by R2T
	assert.Zero(t, testing.AllocsPerRun(200, func() {
		if failed := run(q, done, batch...); failed != nil {
			err = errors.Join(err, failed)
		}
	}))
	assert.NoError(t, err)
}

func TestDiscoveryKeepsAnIPv6Host(t *testing.T) {
	disk := newTarget(t, profile{})
	directory := newTarget(t, profile{subsystems: [][2]string{{nqn, disk.port()}}})
	for _, host := range []string{"2001:2::1", "fe80::1%eth0"} {
		config := nvme.Config{Timeout: patience, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			dialled, port, _ := net.SplitHostPort(address)
			assert.Equal(t, host, dialled)
			return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
		}}
		dev, err := config.Open("tcp://" + net.JoinHostPort(host, directory.port()))
		require.NoError(t, err)
		require.NoError(t, dev.Close())
	}
}
