package server

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/examples/kv/internal/memcache"
	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/resp"
	"github.com/duet/duet/examples/kv/internal/store"
)

func newUnlimitedServer(t *testing.T) *Server {
	data := store.New(0)
	t.Cleanup(data.Close)
	return &Server{Service: &protocol.Service{Store: data}, Limits: DefaultLimits}
}

// connectStalled returns a client that reads nothing, and that no timer polls.
func connectStalled(s *Server) *fakeConn {
	c := connect(s, resp.NewSession)
	c.stalled = true
	c.Context().(*client).poll.pending.Store(true)
	return c
}

func TestSharedValuesGiveTheSameRepliesAsCopies(t *testing.T) {
	s, value := newUnlimitedServer(t), strings.Repeat("0123456789", 500_000)
	redis, text, binary := connect(s, resp.NewSession), connect(s, memcache.NewSession), connect(s, memcache.NewSession)
	redis.ask("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$5000000\r\n" + value + "\r\n")
	bulk, item := "$5000000\r\n"+value+"\r\n", "VALUE k 0 5000000\r\n"+value+"\r\n"
	same := func(want, got string) { assert.True(t, want == got, "%.40q is not %.40q", got, want) }
	same("+PONG\r\n*3\r\n"+bulk+"$-1\r\n"+bulk+"+PONG\r\n", redis.ask("PING\nMGET k none k\nPING\n"))
	same(item+item+"END\r\nVA 5000000\r\n"+value+"\r\n", text.ask("get k k\r\nmg k v\r\n"))
	same("CLIENT_ERROR bad command line format\r\n", text.ask("get k "+strings.Repeat("k", 251)+"\r\n"))
	same(value, binary.ask(binaryGet)[28:])
	assert.Contains(t, redis.ask("MGET"+strings.Repeat(" k", 60)+"\n"), "-ERR reply exceeds")
	same("+OK\r\n"+strings.Repeat("+QUEUED\r\n", 3)+"*3\r\n"+bulk+":5000000\r\n$5000000\r\nx"+value[1:]+"\r\n", redis.ask("MULTI\nGET k\nSETRANGE k 0 x\nGETDEL k\nEXEC\n"))
	assert.Zero(t, s.Service.Shared.Size())
	assert.Zero(t, s.unread.clients.Len())
}

func TestTheClientThatHasStalledLongestMakesRoom(t *testing.T) {
	s := newUnlimitedServer(t)
	s.Limits.AllUnread = 16 << 20
	other := connect(s, resp.NewSession)
	var stalled []*fakeConn
	for i := range 3 {
		other.ask(fmt.Sprintf("SETRANGE %d 5000000 x\n", i))
		stalled = append(stalled, connectStalled(s))
	}
	for i, c := range stalled {
		c.ask(fmt.Sprintf("GET %d\n", i))
	}
	assert.Empty(t, other.ask("PING\n"), "nothing runs while the sum is above the bound")
	stalled[0].turn()
	other.expect(t, "+PONG\r\n")
	for i, c := range stalled {
		assert.Equal(t, i == 0, c.closed && c.reset, i)
	}
	assert.LessOrEqual(t, s.unread.size.Load()+s.Service.Shared.Size(), s.Limits.AllUnread)
	for _, c := range stalled[1:] {
		c.handler.OnClose(c, io.ErrClosedPipe)
	}
	assert.Zero(t, s.unread.size.Load()+s.Service.Shared.Size()+s.unread.lingering.Load())
}

func TestRepliesForHalfClosedClientsAreBoundedToo(t *testing.T) {
	s := newUnlimitedServer(t)
	s.Limits.AllUnread = 12 << 20
	connect(s, resp.NewSession).ask("SETRANGE k 5000000 x\n")
	for i := range 3 {
		c := connectStalled(s)
		c.ask("GET k\n")
		c.handler.OnClose(c, io.EOF)
		require.Equal(t, i == 2, c.reset)
		require.Equal(t, i < 2, len(c.out) > 5000000)
	}
	assert.Zero(t, s.Service.Shared.Size())
}
