package server

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/examples/kv/internal/memcache"
	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/resp"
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

func TestAStrangerHasLittleWaitingAndNoneOfWhatIsShared(t *testing.T) {
	for _, newSession := range []func(int64) protocol.Session{resp.NewSession, memcache.NewSession} {
		s := newServer(t)
		s.Service.Password = protocol.NewPassword("secret")
		c, requests := connect(s, newSession), strings.Repeat("get a\r\n", strangersInput/10)
		c.unread = 2 * s.Limits.Unread
		c.Context().(*client).look.pending.Store(true) // no timer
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
