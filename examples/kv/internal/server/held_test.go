package server

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/examples/kv/internal/memcache"
	"github.com/duet/duet/examples/kv/internal/resp"
	"github.com/duet/duet/examples/kv/internal/wal"
	"github.com/duet/duet/examples/kv/internal/wal/waltest"
)

// A slowDisk blocks every sync while it is paused.
type slowDisk struct {
	resumed atomic.Pointer[chan struct{}]
	failing atomic.Bool
}

func (d *slowDisk) pause() (resume func()) {
	resumed := make(chan struct{})
	d.resumed.Store(&resumed)
	return func() { close(resumed) }
}

func (d *slowDisk) sync() error {
	if <-*d.resumed.Load(); d.failing.Load() {
		return syscall.EIO
	}
	return nil
}

func newDurableServer(t *testing.T, always bool) (*Server, *slowDisk) {
	s, disk := newServer(t), new(slowDisk)
	disk.pause()()
	config := wal.Config{Always: always, Reserve: 64 << 10, Garbage: 1 << 30, Retry: time.Millisecond}
	log, err := config.Open(waltest.Folder{Path: t.TempDir(), OnSync: disk.sync}, s.Service.Store)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	s.Service.Store.Attach(log)
	s.Log, s.Service.Refusal = log, log.Refusal
	return s, disk
}

func (c *fakeConn) expect(t *testing.T, want string) {
	for len(c.out) < len(want) {
		c.turn()
	}
	assert.Equal(t, want, string(c.out))
	c.out = nil
}

func TestRepliesWaitForTheCommitInOrder(t *testing.T) {
	s, disk := newDurableServer(t, true)
	writer, reader, bystander := connect(s, resp.NewSession), connect(s, memcache.NewSession), connect(s, resp.NewSession)
	resume := disk.pause()
	writer.receive([]byte("SET a 1\nPING\n"))
	writer.receive([]byte("INCR a\nQUIT\n"))
	reader.receive([]byte("get a\r\n"))
	bystander.receive([]byte("PING\n"))
	assert.Empty(t, writer.out)
	assert.Empty(t, reader.out, "the value could still vanish")
	assert.Equal(t, "+PONG\r\n", string(bystander.out))
	resume()
	reader.expect(t, "VALUE a 0 1\r\n1\r\nEND\r\n")
	writer.expect(t, "+OK\r\n+PONG\r\n:2\r\n+OK\r\n")
	assert.True(t, writer.closed)
}

func TestAFailingDiskGivesErrorsUntilItRecovers(t *testing.T) {
	s, disk := newDurableServer(t, true)
	redis, text, binary := connect(s, resp.NewSession), connect(s, memcache.NewSession), connect(s, memcache.NewSession)
	resume := disk.pause()
	redis.receive([]byte("SET a 1\nPING\n"))
	text.receive([]byte("set b 0 0 1 noreply\r\n1\r\nget b\r\n"))
	binary.receive([]byte(binarySet))
	disk.failing.Store(true)
	resume()
	const failure = "-MISCONF Errors writing to the AOF file: input/output error\r\n"
	redis.expect(t, failure+"+PONG\r\n")
	text.expect(t, "SERVER_ERROR input/output error\r\n")
	binary.expect(t, "\x81\x01\x00\x00\x00\x00\x00\x84\x00\x00\x00\x12OPAQ\x00\x00\x00\x00\x00\x00\x00\x00input/output error")
	redis.receive([]byte("SET a 2\nDEL a\nGET a\n"))
	redis.expect(t, failure+failure+failure)

	disk.failing.Store(false)
	require.Eventually(t, func() bool { return s.Log.Refusal(false) == nil }, time.Minute, time.Millisecond)
	redis.receive([]byte("INCR a\n"))
	redis.expect(t, ":2\r\n")
}

func TestSyncSecondHoldsOnlyAWriterThatOutrunsTheDisk(t *testing.T) {
	s, disk := newDurableServer(t, false)
	c := connect(s, resp.NewSession)
	resume := disk.pause()
	c.receive([]byte("SET a 1\n"))
	c.expect(t, "+OK\r\n")
	c.receive([]byte("SET b " + string(make([]byte, s.Log.Backlog())) + "\n"))
	assert.Empty(t, c.out)
	resume()
	c.expect(t, "+OK\r\n")
}

func TestASharedValueKeepsItsPlaceWhenAnEarlierReplyFails(t *testing.T) {
	s, disk := newDurableServer(t, true)
	connect(s, resp.NewSession).ask("SETRANGE k 2999999 x\n")
	require.NoError(t, s.Log.Flush())
	c, resume := connect(s, memcache.NewSession), disk.pause()
	c.receive([]byte("flush_all 1000\r\nget k k\r\n")) // no read depends on a flush that is yet to come
	disk.failing.Store(true)
	resume()
	item := "VALUE k 0 3000000\r\n" + string(make([]byte, 2999999)) + "x\r\n"
	c.expect(t, "SERVER_ERROR input/output error\r\n"+item+item+"END\r\n")
	assert.Zero(t, s.Service.Shared.Size())
	disk.failing.Store(false)
}

// A fullFolder has no room but the log's reserve.
type fullFolder struct{ waltest.Folder }

func (fullFolder) Free() int64 { return 0 }

func TestWritersTogetherCannotOutgrowTheReserve(t *testing.T) {
	s, disk := newServer(t), new(slowDisk)
	disk.pause()()
	config := wal.Config{Always: true, Reserve: 64 << 10, Garbage: 1 << 30, Retry: time.Hour}
	log, err := config.Open(fullFolder{waltest.Folder{Path: t.TempDir(), OnSync: disk.sync}}, s.Service.Store)
	require.NoError(t, err)
	defer func() { assert.NoError(t, log.Close()) }()
	s.Service.Store.Attach(log)
	s.Log = log // and no Refusal, as before the log has noticed
	defer disk.pause()()

	large := "SET b " + strings.Repeat("x", 60000) + "\n"
	connect(s, resp.NewSession).ask("MULTI\nMSET a b\n" + large + "EXEC\n")
	assert.Less(t, log.End(), uint64(100), "MSET's approval is for itself alone")
	for range 100 {
		connect(s, resp.NewSession).ask("SET a " + strings.Repeat("x", 4000) + "\n")
	}
	assert.InDelta(t, config.Reserve*3/4, log.End(), float64(config.Reserve/4))
}

func TestRequestsThatWereWaitingOutliveTheirClient(t *testing.T) {
	s, disk := newDurableServer(t, true)
	c, reader := connect(s, memcache.NewSession), connect(s, resp.NewSession)
	resume := disk.pause()
	c.receive([]byte("set a 0 0 1 noreply\r\n1\r\n"))
	c.receive([]byte("incr a 1\r\n"))
	c.handler.OnClose(c, nil)
	assert.Empty(t, c.out)
	resume()
	reader.receive([]byte("GET a\n"))
	reader.expect(t, "$1\r\n2\r\n")
}
