package kv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func passwordFile(t *testing.T) string {
	name := filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(name, []byte("secret\n"), 0o600))
	return name
}

// The clients keep their defaults, but for the timeouts: the machine may be busy.

func newRedisClient(t *testing.T, s server, password string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: s.resp(), Password: password, DialTimeout: patience, ReadTimeout: patience})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func newMemcacheClient(s server) *memcache.Client {
	client := memcache.New(s.memcache())
	client.Timeout = patience
	return client
}

func TestGoRedis(t *testing.T) {
	ctx, client := t.Context(), newRedisClient(t, startKV(t, "local", "--password-file", passwordFile(t)), "secret")
	require.NoError(t, client.Set(ctx, "a", "1", time.Hour).Err())
	assert.EqualValues(t, 2, client.Incr(ctx, "a").Val())
	assert.InDelta(t, time.Hour, client.TTL(ctx, "a").Val(), float64(2*patience))
	assert.ErrorIs(t, client.Get(ctx, "missing").Err(), redis.Nil)
	assert.Equal(t, []any{"2", nil}, client.MGet(ctx, "a", "missing").Val())
	assert.ErrorContains(t, client.LPush(ctx, "list", 1).Err(), "unknown command 'lpush'")
	assert.EqualValues(t, 2, client.Command(ctx).Val()["get"].Arity)
	assert.Equal(t, "master", client.InfoMap(ctx).Item("Replication", "role"))

	_, err := client.TxPipelined(ctx, func(p redis.Pipeliner) error {
		for i := range 5000 {
			p.Set(ctx, fmt.Sprint("key:", i), i, 0)
		}
		return nil
	})
	require.NoError(t, err)
	seen := map[string]bool{}
	for key := range client.Scan(ctx, 0, "key:*", 100).Iterator().Vals(ctx) {
		seen[key] = true
	}
	assert.Len(t, seen, 5000)

	large := strings.Repeat("0123456789", 2<<20)
	require.NoError(t, client.Set(ctx, "large", large, 0).Err())
	assert.True(t, client.Get(ctx, "large").Val() == large)
}

func TestGomemcacheSharesTheStore(t *testing.T) {
	kv := startKV(t, "local")
	client, other := newMemcacheClient(kv), dial(t, kv.resp())
	require.NoError(t, client.Ping())
	require.NoError(t, client.Set(&memcache.Item{Key: "a", Value: []byte("41"), Flags: 7}))
	assert.ErrorIs(t, client.Add(&memcache.Item{Key: "a"}), memcache.ErrNotStored)
	before, err := client.Get("a")
	require.NoError(t, err)
	assert.Equal(t, ":42\r\n", other.do("INCR", "a"))
	assert.ErrorIs(t, client.CompareAndSwap(before), memcache.ErrCASConflict)

	items, err := client.GetMulti([]string{"a", "missing"})
	require.NoError(t, err)
	require.Len(t, items, 1)
	assert.Equal(t, "42", string(items["a"].Value))
	assert.EqualValues(t, 7, items["a"].Flags)
	require.NoError(t, client.CompareAndSwap(items["a"]))
	n, err := client.Increment("a", 8)
	require.NoError(t, err)
	assert.EqualValues(t, 50, n)

	require.NoError(t, client.Touch("a", 2100000000))
	assert.Equal(t, ":2100000000\r\n", other.do("EXPIRETIME", "a"))
	require.NoError(t, client.FlushAll())
	assert.ErrorIs(t, client.Delete("a"), memcache.ErrCacheMiss)
}

func TestMemccapable(t *testing.T) {
	for _, link := range links {
		output := tool(t, nil, "memccapable", "-h", host, "-p", startKV(t, link).memcachePort, "-t", "60")
		assert.Contains(t, output, "All tests passed")
	}
}

func TestRedisTools(t *testing.T) {
	address := []string{"-h", host, "-p", startKV(t, "local").respPort}
	cli := func(input string, args ...string) string {
		return tool(t, strings.NewReader(input), "redis-cli", append(address, args...)...)
	}
	assert.Equal(t, "OK\nb\n", cli("set a b\nget a\n"))
	assert.Equal(t, "a\n", cli("", "--scan"))
	assert.Contains(t, cli(strings.Repeat(encode("INCR", "n"), 50000), "--pipe"), "errors: 0, replies: 50000")
	assert.Contains(t, cli("", "--bigkeys"), "2 strings")

	output := tool(t, nil, "redis-benchmark", append(address, "-q", "-n", "2000", "-t", "ping,set,get,incr,mset")...)
	assert.Equal(t, 6, strings.Count(output, "requests per second"), output)
	assert.NotContains(t, output, "WARNING")
}

func TestMemtier(t *testing.T) {
	if _, err := exec.LookPath("memtier_benchmark"); err != nil {
		t.Skip("memtier_benchmark is not on PATH; few systems package it")
	}
	kv := startKV(t, "local")
	for protocol, port := range map[string]string{"redis": kv.respPort, "resp3": kv.respPort, "memcache_text": kv.memcachePort, "memcache_binary": kv.memcachePort} {
		output := tool(t, nil, "memtier_benchmark", "-s", host, "-p", port, "-P", protocol, "-n", "22", "--hide-histogram")
		assert.Contains(t, output, "Totals")
		assert.NotContains(t, output, "error")
	}
}

func TestThePasswordGuardsMemcached(t *testing.T) {
	kv := startKV(t, "kernel", "--password-file", passwordFile(t))
	assert.Equal(t,
		"CLIENT_ERROR unauthenticated\r\nCLIENT_ERROR authentication failure\r\nCLIENT_ERROR unauthenticated\r\nSTORED\r\nEND\r\n",
		transcript(t, kv.memcache(), "get a\r\nset a 0 0 8\r\nme wrong\r\nflush_all\r\nset a 0 0 9\r\nme secret\r\nget a\r\nquit\r\n"))

	const denied, opSASL = 0x20, 0x21
	c := dial(t, kv.memcache())
	ask := func(p packet) uint16 {
		c.send(p.encode())
		return c.packet().status
	}
	assert.EqualValues(t, denied, ask(packet{opcode: opSASL, key: "PLAIN", value: "\x00me\x00wrong"}))
	assert.EqualValues(t, denied, ask(packet{opcode: opGet, key: "a"}))
	c = dial(t, kv.memcache())
	assert.EqualValues(t, 0, ask(packet{opcode: opSASL, key: "PLAIN", value: "\x00me\x00secret"}))
	assert.EqualValues(t, 1, ask(packet{opcode: opGet, key: "a"}))
}
