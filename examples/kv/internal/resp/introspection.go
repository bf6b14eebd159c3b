package resp

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/store"
)

func (s *session) time([][]byte) {
	now := time.Now()
	s.array(2)
	s.texts(strconv.FormatInt(now.Unix(), 10), strconv.Itoa(now.Nanosecond()/1000))
}

// COMMAND DOCS is left out: on an error redis-cli uses the help that it has.
var commandSubcommands = []subcommand{
	{"count", 2, func(s *session, _ [][]byte) { s.integer(int64(len(commands))) }},
	{"info", -2, (*session).describeNamed},
	{"list", 2, func(s *session, _ [][]byte) {
		s.array(len(commands))
		for _, c := range commands {
			s.texts(c.name)
		}
	}},
}

func (s *session) describe(args [][]byte) {
	if len(args) == 1 {
		s.describeNamed(nil)
	} else {
		s.runSubcommand(args, commandSubcommands)
	}
}

func (s *session) describeNamed(names [][]byte) {
	if len(names) == 0 {
		for _, c := range commands {
			names = append(names, []byte(c.name))
		}
	}
	s.array(len(names))
	for _, name := range names {
		c := lookup(name)
		if c == nil {
			s.null()
			continue
		}
		s.array(10)
		s.texts(c.name)
		s.integer(int64(c.arity))
		switch {
		case c.write != 0:
			s.raw("*1\r\n+write\r\n")
		case c.keys.first != 0:
			s.raw("*1\r\n+readonly\r\n")
		default:
			s.array(0)
		}
		s.integer(int64(c.keys.first))
		s.integer(int64(c.keys.last))
		s.integer(int64(c.keys.step))
		s.raw("*0\r\n*0\r\n*0\r\n*0\r\n") // categories, tips, key specifications, subcommands
	}
}

var configSubcommands = []subcommand{
	{"get", -3, (*session).configGet},
	{"set", -4, func(s *session, _ [][]byte) { s.fail("ERR CONFIG SET is not supported; restart kv with other flags") }},
	{"resetstat", 2, func(s *session, _ [][]byte) {
		s.w.Tx.ResetCounters()
		s.ok()
	}},
}

func (s *session) config(args [][]byte) { s.runSubcommand(args, configSubcommands) }

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func (s *session) evictionPolicy() string {
	return choose(s.w.Store.Limit() > 0, "allkeys-lru", "noeviction")
}

func (s *session) configGet(patterns [][]byte) {
	if !s.arePatterns(patterns...) {
		return
	}
	var found []string
	for _, setting := range [][2]string{
		{"appendfsync", choose(s.w.Sync == "always", "always", "everysec")},
		{"appendonly", choose(s.w.Sync != "", "yes", "no")},
		{"databases", strconv.Itoa(store.Databases)},
		{"maxmemory", strconv.FormatInt(s.w.Store.Limit(), 10)},
		{"maxmemory-policy", s.evictionPolicy()},
		{"proto-max-bulk-len", strconv.Itoa(store.MaxValue)},
		{"save", ""},
		{"timeout", "0"},
	} {
		if slices.ContainsFunc(patterns, func(p []byte) bool { return matchGlob(bytes.ToLower(p), []byte(setting[0])) }) {
			found = append(found, setting[:]...)
		}
	}
	s.pairs(len(found) / 2)
	s.texts(found...)
}

func (s *session) info(args [][]byte) {
	w, stats := s.w, s.w.Tx.Stats()
	var keyspace string
	for db, count := range stats.Databases {
		if count.Items > 0 {
			keyspace += fmt.Sprintf("db%d:keys=%d,expires=%d,avg_ttl=0\n", db, count.Items, count.Expiring)
		}
	}
	var text []byte
	for _, section := range [][2]string{
		{"Server", fmt.Sprintf("redis_version:%s\nserver_name:duet-kv\nredis_mode:standalone\narch_bits:%d\nprocess_id:%d\nuptime_in_seconds:%d\n",
			redisVersion, strconv.IntSize, os.Getpid(), time.Since(w.Started)/time.Second)},
		{"Clients", fmt.Sprintf("connected_clients:%d\nblocked_clients:0\n", w.Open.Load())},
		{"Memory", fmt.Sprintf("used_memory:%d\nmaxmemory:%d\nmaxmemory_policy:%s\n", w.Store.Used(), w.Store.Limit(), s.evictionPolicy())},
		{"Persistence", fmt.Sprintf("loading:0\naof_enabled:%s\naof_last_write_status:%s\n",
			choose(w.Sync != "", "1", "0"), choose(w.Admit(protocol.Storing) == nil, "ok", "err"))},
		{"Stats", fmt.Sprintf("total_connections_received:%d\ntotal_commands_processed:%d\nexpired_keys:%d\nevicted_keys:%d\nkeyspace_hits:%d\nkeyspace_misses:%d\n",
			w.Accepted.Load(), w.Requests.Load(), stats.Counters[store.Expired], stats.Counters[store.Evicted], stats.Counters[store.GetHits], stats.Counters[store.GetMisses])},
		{"Replication", "role:master\nconnected_slaves:0\n"},
		{"Cluster", "cluster_enabled:0\n"},
		{"Keyspace", keyspace},
	} {
		if len(args) == 1 || slices.ContainsFunc(args[1:], func(arg []byte) bool {
			return bytes.EqualFold(arg, []byte(section[0])) || is(arg, "all") || is(arg, "default") || is(arg, "everything")
		}) {
			text = fmt.Appendf(text, "%s# %s\n%s", choose(text == nil, "", "\n"), section[0], section[1])
		}
	}
	s.verbatim(bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")))
}
