package server

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/panjf2000/gnet/v2"
	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/examples/kv/internal/memcache"
	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/resp"
	"github.com/duet/duet/examples/kv/internal/store"
)

func (c *fakeConn) ask(requests string) string {
	c.out = nil
	c.receive([]byte(requests))
	return string(c.out)
}

func TestTransactionsCountAsWaitingRequests(t *testing.T) {
	s := newServer(t)
	s.Limits.AllWaiting = 1 << 20
	queue := "MULTI\n" + strings.Repeat("SET a "+strings.Repeat("x", 1000)+"\n", 900)
	first, second := connect(s, resp.NewSession), connect(s, resp.NewSession)
	first.ask(queue)
	second.ask(queue)
	assert.False(t, first.closed)
	assert.True(t, second.closed)
	first.ask("EXEC\n")
	assert.Zero(t, s.waiting.Load())
}

func TestAnUnauthenticatedClientHasLittleWaitingAndNoneOfWhatIsShared(t *testing.T) {
	for _, newSession := range []func(int64) protocol.Session{resp.NewSession, memcache.NewSession} {
		s := newServer(t)
		s.Service.Password = protocol.NewPassword("secret")
		c, requests := connect(s, newSession), strings.Repeat("get a\r\n", unauthenticatedInput/10)
		c.unread = 2 * s.Limits.Unread
		c.Context().(*client).poll.pending.Store(true) // no timer
		c.ask(requests)
		assert.False(t, c.closed)
		assert.Zero(t, s.waiting.Load())
		c.ask(requests)
		assert.True(t, c.closed)
	}
}

func TestShortRequestsThatCostMuchTakeTurns(t *testing.T) {
	for _, costly := range []string{"SETRANGE c 999999 x\nDEL c\n", "COPY large c REPLACE\n", "LCS a a LEN\n", "KEYS none\n", "FLUSHALL\n"} {
		c := connect(newServer(t), resp.NewSession)
		c.ask("SETRANGE large 999999 x\nSETRANGE a 999 x\n")
		for i := range 2000 {
			c.receive(fmt.Appendf(nil, "SET %d x\n", i))
		}
		c.traffic([]byte(strings.Repeat(costly, 100)))
		assert.Len(t, c.woken, 1, costly)
	}
}

func TestATransactionCannotRunAwayFromMaxMemory(t *testing.T) {
	c := connect(newServer(t), resp.NewSession)
	c.ask("MULTI\nMSET a b\n")
	for i := range 10 {
		c.ask(fmt.Sprintf("SETRANGE %d 3000000 x\n", i))
	}
	c.ask("EXISTS 9\n")
	assert.Regexp(t, `:3000001\r\n(-OOM.*\n)+:0\r\n$`, c.ask("EXEC\n"))
}

func TestALongPatternIsRefused(t *testing.T) {
	c, pattern := connect(newServer(t), resp.NewSession), strings.Repeat("a", 4096)
	for _, command := range []string{"KEYS ", "SCAN 0 MATCH ", "CONFIG GET "} {
		assert.Contains(t, c.ask(command+pattern+"\n"), "*0\r\n")
		assert.Contains(t, c.ask(command+pattern+"*\n"), "-ERR pattern exceeds")
	}
}

func TestClientsOfBothProtocolsShareOneBound(t *testing.T) {
	s := newServer(t)
	s.Limits.Clients = 1
	first := connect(s, resp.NewSession)
	for want, newSession := range map[string]func(int64) protocol.Session{
		"-ERR max number of clients reached\r\n": resp.NewSession, "ERROR Too many open connections\r\n": memcache.NewSession,
	} {
		c := &fakeConn{handler: &Handler{Server: s, NewSession: newSession}}
		out, action := c.handler.OnOpen(c)
		assert.Equal(t, want, string(out))
		assert.Equal(t, gnet.Close, action)
		c.handler.OnClose(c, nil)
	}
	first.ask("QUIT\n")
	assert.Zero(t, s.Service.Open.Load())
	assert.Equal(t, "+PONG\r\n", connect(s, resp.NewSession).ask("PING\n"))
}

// A fullJournal refuses everything, and counts what it is given all the same.
type fullJournal struct{ end store.Position }

func (*fullJournal) CheckRoom(int) error   { return errors.New("no room") }
func (j *fullJournal) End() store.Position { return j.end }

func (j *fullJournal) Append(records []byte) store.Position {
	j.end += store.Position(len(records))
	return j.end
}

func TestExpiryChangesNeedRoomOnTheDisk(t *testing.T) {
	s, journal := newServer(t), new(fullJournal)
	redis, memcached := connect(s, resp.NewSession), connect(s, memcache.NewSession)
	redis.ask("SET a 1 PXAT 9000000000000\n")
	s.Service.Store.Attach(journal)
	for _, request := range []string{"EXPIRE a 500", "PERSIST a", "GETEX a EX 500", "GETEX a PERSIST"} {
		assert.Equal(t, "-ERR no room\r\n", redis.ask(request+"\n"), request)
	}
	for _, request := range []string{"touch a 500", "gat 500 a", "mg a v T500", "md a I", "md a I T500", "ma a T500"} {
		assert.Equal(t, "SERVER_ERROR no room\r\n", memcached.ask(request+"\r\n"), request)
	}
	assert.Equal(t, ":9000000000000\r\n", redis.ask("PEXPIRETIME a\n"))
	assert.Zero(t, journal.end)
}
