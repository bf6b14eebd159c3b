package resp

import "github.com/duet/duet/examples/kv/internal/protocol"

type traits uint8

const (
	beforeAuth traits = 1 << iota
	neverQueued
)

// A keySpan says which arguments are keys, as COMMAND does: last counts from the end if negative.
type keySpan struct{ first, last, step int }

type command struct {
	name   string
	arity  int // with the name; -n is at least n
	run    func(*session, [][]byte)
	keys   keySpan
	write  protocol.Write
	traits traits
}

var (
	commands []command
	// byName is a hash table with linear probing, which needs no lower-case copy of a name.
	byName [256]*command
)

func init() { // not an initializer, since some commands read the table
	const stores, deletes = protocol.Storing, protocol.Deleting
	none, one, two, all, pairs := keySpan{}, keySpan{1, 1, 1}, keySpan{1, 2, 1}, keySpan{1, -1, 1}, keySpan{1, -1, 2}
	commands = []command{
		{"get", 2, (*session).get, one, 0, 0},
		{"set", -3, (*session).set, one, stores, 0},
		{"setnx", 3, (*session).msetnx, one, stores, 0},
		{"setex", 4, setex(seconds), one, stores, 0},
		{"psetex", 4, setex(milliseconds), one, stores, 0},
		{"getset", 3, (*session).getset, one, stores, 0},
		{"getdel", 2, (*session).getdel, one, deletes, 0},
		{"getex", -2, (*session).getex, one, stores, 0},
		{"mget", -2, (*session).mget, all, 0, 0},
		{"mset", -3, (*session).mset, pairs, stores, 0},
		{"msetnx", -3, (*session).msetnx, pairs, stores, 0},
		{"append", 3, (*session).append, one, stores, 0},
		{"strlen", 2, (*session).strlen, one, 0, 0},
		{"getrange", 4, (*session).getrange, one, 0, 0},
		{"substr", 4, (*session).getrange, one, 0, 0},
		{"setrange", 4, (*session).setrange, one, stores, 0},
		{"lcs", -3, (*session).lcs, two, 0, 0},

		{"incr", 2, func(s *session, args [][]byte) { s.add(args[1], 1) }, one, stores, 0},
		{"decr", 2, func(s *session, args [][]byte) { s.add(args[1], -1) }, one, stores, 0},
		{"incrby", 3, (*session).incrby, one, stores, 0},
		{"decrby", 3, (*session).decrby, one, stores, 0},
		{"incrbyfloat", 3, (*session).incrbyfloat, one, stores, 0},

		{"expire", -3, expire(seconds), one, stores, 0},
		{"pexpire", -3, expire(milliseconds), one, stores, 0},
		{"expireat", -3, expire(unixSeconds), one, stores, 0},
		{"pexpireat", -3, expire(unixMilliseconds), one, stores, 0},
		{"ttl", 2, ttl(seconds), one, 0, 0},
		{"pttl", 2, ttl(milliseconds), one, 0, 0},
		{"expiretime", 2, ttl(unixSeconds), one, 0, 0},
		{"pexpiretime", 2, ttl(unixMilliseconds), one, 0, 0},
		{"persist", 2, (*session).persist, one, stores, 0},

		{"del", -2, (*session).del, all, deletes, 0},
		{"unlink", -2, (*session).del, all, deletes, 0},
		{"exists", -2, (*session).exists, all, 0, 0},
		{"touch", -2, (*session).exists, all, 0, 0},
		{"type", 2, (*session).typeOf, one, 0, 0},
		{"rename", 3, (*session).rename, two, stores, 0},
		{"renamenx", 3, (*session).rename, two, stores, 0},
		{"copy", -3, (*session).copy, two, stores, 0},
		{"move", 3, (*session).move, one, stores, 0},
		{"swapdb", 3, (*session).swapdb, none, stores, 0},
		{"keys", 2, (*session).keys, none, 0, 0},
		{"scan", -2, (*session).scan, none, 0, 0},
		{"randomkey", 1, (*session).randomkey, none, 0, 0},
		{"dbsize", 1, (*session).dbsize, none, 0, 0},
		{"flushdb", -1, (*session).flush, none, deletes, 0},
		{"flushall", -1, (*session).flush, none, deletes, 0},

		{"multi", 1, (*session).multi, none, 0, neverQueued},
		{"exec", 1, (*session).exec, none, 0, neverQueued},
		{"discard", 1, (*session).discard, none, 0, neverQueued},

		{"ping", -1, (*session).ping, none, 0, 0},
		{"echo", 2, (*session).ping, none, 0, 0},
		{"auth", -2, (*session).auth, none, 0, beforeAuth},
		{"hello", -1, (*session).hello, none, 0, beforeAuth},
		{"quit", -1, (*session).quit, none, 0, beforeAuth | neverQueued},
		{"reset", 1, (*session).reset, none, 0, beforeAuth | neverQueued},
		{"select", 2, (*session).selectDB, none, 0, 0},
		{"client", -2, (*session).client, none, 0, 0},
		{"command", -1, (*session).describe, none, 0, 0},
		{"config", -2, (*session).config, none, 0, 0},
		{"info", -1, (*session).info, none, 0, 0},
		{"memory", -2, (*session).memory, none, 0, 0},
		{"object", -2, (*session).object, none, 0, 0},
		{"readonly", 1, (*session).readOnly, none, 0, 0},
		{"time", 1, (*session).time, none, 0, 0},
	}
	for i := range commands {
		at := nameHash([]byte(commands[i].name))
		for byName[at] != nil {
			at++
		}
		byName[at] = &commands[i]
	}
}

func nameHash(name []byte) uint8 {
	return 31*(name[0]|0x20) + 7*(name[len(name)-1]|0x20) + 13*uint8(len(name))
}

func lookup(name []byte) *command {
	if len(name) == 0 {
		return nil
	}
	at := nameHash(name)
	for byName[at] != nil && !is(name, byName[at].name) {
		at++
	}
	return byName[at]
}

// is compares an argument with a lower-case word, ignoring case.
func is(arg []byte, word string) bool {
	if len(arg) != len(word) {
		return false
	}
	for i, b := range arg {
		if lower(b) != word[i] {
			return false
		}
	}
	return true
}

func lower(b byte) byte {
	if b-'A' < 26 {
		return b | 0x20
	}
	return b
}
