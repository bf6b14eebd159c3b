package kv

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
)

var seeds = flag.Uint64("seeds", 2, "how many seeds each differential test tries")

const stepsPerSeed = 2500

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// expand replaces each placeholder of a template with one of its choices, which may have more.
func expand(r *rand.Rand, template string, choices map[string][]string) (words []string) {
	for _, word := range strings.Fields(template) {
		if options, ok := choices[word]; ok {
			words = append(words, expand(r, pick(r, options...), choices)...)
		} else {
			words = append(words, strings.NewReplacer("<empty>", "", "<space>", " ", "<crlf>", "\r\n").Replace(word))
		}
	}
	return words
}

// No reply may depend on the moment. So times are long past or years away, and
// each relative one is followed by a command that replaces it.
var (
	redisCommands = []string{
		"GET <k>", "get <k>", "SET <k> <v>", "SET <k> <n>", "SET <k> <v> <set> <set>", "SET <k> <v> <set> <set> <set>", "SETNX <k> <v>", "GETSET <k> <v>", "GETDEL <k>",
		"GETEX <k> <getex> <getex>", "MGET <k> <k> <k>", "MSET <k> <v> <k> <v>", "MSET <k> <v> <k>", "MSETNX <k> <v> <k> <v>", "APPEND <k> <v>", "STRLEN <k>",
		"GETRANGE <k> <i> <i>", "SUBSTR <k> <i> <i>", "SETRANGE <k> <i> <v>", "LCS <k> <k> <lcs> <lcs>",
		"INCR <k>", "DECR <k>", "INCRBY <k> <n>", "DECRBY <k> <n>", "INCRBYFLOAT <k> <f>",
		"EXPIREAT <k> <at> <if> <if>", "PEXPIREAT <k> <pat> <if>", "EXPIRE <k> <past> <if>", "PEXPIRE <k> <past>", "EXPIRETIME <k>", "PEXPIRETIME <k>", "PERSIST <k>",
		"SETEX <k> <past> <v>", "PSETEX <k> <past> <v>", "SETEX t 9999 v ; PERSIST t ; TTL t", "PSETEX t 9999999 v ; PEXPIRE t 999999 LT ; EXPIRE t 5 GT ; DEL t ; PTTL t",
		"SET t v EX 9223372036854775807", "SET t v PX 9223372036854775807", "EXPIRE t 9223372036854775", "EXPIRE t -9223372036854775808",
		"DEL <k> <k>", "UNLINK <k>", "EXISTS <k> <k> <k>", "TOUCH <k> <k>", "TYPE <k>", "RENAME <k> <k>", "RENAMENX <k> <k>", "COPY <k> <k> <copy>",
		"KEYS <glob>", "SCAN 0 COUNT 9999 <scan>", "SCAN x", "DBSIZE", "<rare>", "<rare>",
		"SELECT <db>", "MOVE <k> <db>", "SWAPDB <db> <db>",
	}
	redisChoices = map[string][]string{
		"<rare>": {
			"FLUSHALL", "FLUSHDB ASYNC ; RANDOMKEY ; SET a b ; RANDOMKEY", "FLUSHDB now", "PING", "PING <v>", "PING a b", "ECHO <v>", "SELECT <i>", "AUTH x", "AUTH default x", "AUTH a b", "AUTH a b c",
			"NOSUCH <v> <v>", "GET", "SET <k>", "HELLO 4", "HELLO x", "HELLO 2 x", "CLIENT SETNAME <v>", "CLIENT GETNAME", "CLIENT NOSUCH", "CLIENT ID 1", "CONFIG GET databases", "RESET",
			"EXEC", "DISCARD", "MULTI ; SET <k> <v> ; INCR <k> ; MGET <k> <k> ; EXEC", "MULTI ; MULTI ; DEL <k> ; DISCARD", "MULTI ; DEL <k> ; GET ; EXEC", "MULTI ; EXEC",
			"MULTI ; SELECT <db> ; SET <k> <v> ; MOVE <k> <db> ; SWAPDB 0 1 ; DBSIZE ; EXEC", "MULTI ; SELECT 2 ; DISCARD",
		},
		"<k>":     {"a", "b", "c", "ab", "key:1", "k<crlf>", "[x]", "é"},
		"<v>":     {"<empty>", "x", "hello", "ohmytext", "mynewtext", "a<crlf>b", "<n>", "<f>", strings.Repeat("long", 40), strings.Repeat("0123456789", 70)},
		"<n>":     {"0", "1", "-1", "42", "007", "+1", "-0", "<space>1", "x", "9223372036854775807", "-9223372036854775808", "9223372036854775808"},
		"<f>":     {"0", "1.5", "-0.1", "3.0e3", "1e-20", ".5", "5.", "1e30", "inf", "nan", "0x10", "1e5000", "1_0", "1p2", "x", "<empty>"},
		"<i>":     {"0", "1", "3", "20", "600", "-1", "-3", "-700", "x"},
		"<at>":    {"4000000000", "4000000001", "5000000000", "1", "0", "-1", "x", "9223372036854775807"},
		"<pat>":   {"4000000000000", "4000000000499", "4000000000500", "1", "0", "x"},
		"<past>":  {"0", "-5", "x"},
		"<if>":    {"", "", "NX", "XX", "GT", "lt", "other"},
		"<set>":   {"", "NX", "xx", "GET", "KEEPTTL", "EXAT 4000000000", "PXAT 4100000000000", "EX <past>", "PERSIST", "other"},
		"<getex>": {"", "", "PERSIST", "EXAT <at>", "PXAT <pat>", "PX <past>", "NX"},
		"<lcs>":   {"", "LEN", "IDX", "IDX WITHMATCHLEN", "IDX MINMATCHLEN 3", "other"},
		"<copy>":  {"", "REPLACE", "DB <db>", "DB <db> REPLACE", "DB"},
		"<db>":    {"0", "0", "0", "1", "1", "1", "15", "15", "16", "-1", "x", "01", "4294967296"},
		"<glob>":  {"*", "a*", "?", "*b", "[ab]", "[^a]*", "[c-a]", "k*:?", `\[x\]`, "[", "[a", "**?", "??", "*a*b*"},
		"<scan>":  {"", "MATCH <glob>", "TYPE string", "TYPE list", "COUNT 0", "MATCH"},
	}
)

// startComparableRedis needs the release whose replies kv follows.
func startComparableRedis(t *testing.T, args ...string) server {
	if version := tool(t, nil, "redis-server", "--version"); !strings.Contains(version, "v=7.0.") {
		testenv.Missing(t, "kv follows Redis 7.0, and this is "+version)
	}
	return startRedis(t, args...)
}

func TestRepliesAgreeWithRedis(t *testing.T) {
	redis := startComparableRedis(t)
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			theirs, ours := dial(t, redis.resp()), dial(t, startKV(t, links[seed%2]).resp())
			theirs.do("FLUSHALL")
			for step := range stepsPerSeed {
				if step%500 == 0 {
					version := pick(r, "2", "3")
					require.Equal(t, theirs.do("HELLO", version)[:3], ours.do("HELLO", version)[:3])
				}
				script := strings.Join(expand(r, pick(r, redisCommands...), redisChoices), "\x00")
				for command := range strings.SplitSeq(script, "\x00;\x00") {
					args := strings.Split(command, "\x00")
					if args[0] == "INCRBYFLOAT" && runtime.GOARCH != "amd64" {
						continue // long double is another type there
					}
					want, got := theirs.do(args...), ours.do(args...)
					if args[0] == "KEYS" || args[0] == "SCAN" {
						want, got = sortLines(want), sortLines(got)
					}
					require.Equal(t, want, got, "step %d: %q", step, args)
				}
			}
		})
	}
}

func TestAPipelineAgreesWithRedis(t *testing.T) {
	r, pipeline := rand.New(rand.NewPCG(1, 1)), new(strings.Builder)
	for range stepsPerSeed {
		script := strings.Join(expand(r, pick(r, redisCommands...), redisChoices), "\x00")
		for command := range strings.SplitSeq(script, "\x00;\x00") {
			if args := strings.Split(command, "\x00"); !slices.Contains([]string{"KEYS", "SCAN", "INCRBYFLOAT"}, args[0]) {
				pipeline.WriteString(encode(args...))
			}
		}
	}
	pipeline.WriteString("QUIT\r\n")
	want := transcript(t, startComparableRedis(t).resp(), pipeline.String())
	assert.Equal(t, want, transcript(t, startKV(t, "local").resp(), pipeline.String()))
}

func TestDatabasesAreSeparateAsInRedis(t *testing.T) {
	const script = "SET a 0\nSELECT 1\nSET a 1\nSET b 1 EXAT 4000000000\nSELECT 15\nSET c 15\nINFO keyspace\n" +
		"SELECT 1\nFLUSHDB\nDBSIZE\nRESET\nGET a\nINFO keyspace\nFLUSHALL\nINFO keyspace\nQUIT\n"
	kv, estimate := startKV(t, "local"), regexp.MustCompile(`avg_ttl=\d+|\$\d+\r\n#`) // Redis samples the keys for it
	want, got := transcript(t, startComparableRedis(t).resp(), script), transcript(t, kv.resp(), script)
	assert.Equal(t, estimate.ReplaceAllString(want, ""), estimate.ReplaceAllString(got, ""))

	transcript(t, kv.resp(), "SET a 0\nSELECT 1\nSET a 1\nQUIT\n")
	memcached := dial(t, kv.memcache())
	assert.Equal(t, "VALUE a 0 1\r\n0\r\nEND\r\nOK\r\n", memcached.text("get a\r\nflush_all"))
	assert.Equal(t, ":0\r\n+OK\r\n:1\r\n+OK\r\n", transcript(t, kv.resp(), "DBSIZE\nSELECT 1\nDBSIZE\nQUIT\n"), "memcached sees only database 0")
}

func sortLines(text string) string { return strings.Join(slices.Sorted(strings.Lines(text)), "") }

// transcript returns all that a server says before it hangs up.
func transcript(t *testing.T, address, input string) string {
	c := dial(t, address)
	c.send(input)
	output, err := io.ReadAll(c.r)
	require.NoError(t, err)
	return string(output)
}

func TestOddRequestsAgreeWithRedis(t *testing.T) {
	redis, kv := startComparableRedis(t), startKV(t, "kernel")
	for _, input := range []string{
		"PING\n", "\r\n\n  \r\n", "  echo   a  \r\n", `echo "a b\x41\n\"\q\x4"` + "\n", `echo 'it\'s\n'` + "\n", `echo a"b c"` + "\n", `echo ""` + "\n",
		`echo "open` + "\n", `echo "a"b` + "\n", "*0\r\n", "*-1\r\n", "*x\r\n", "*01\r\n", "*\r\n", "*99999999999\r\n", "*1\r\n+PING\r\n", "*1\r\n$-1\r\n",
		"*1\r\n$x\r\n", "*1\r\n$999999999999\r\n", "*1\r\n$0\r\n\r\n", "*1\r\n$4\r\nPINGxx", "POST / HTTP/1.1\r\n", "nosuch " + strings.Repeat("argument ", 30) + "\n",
	} {
		assert.Equal(t, transcript(t, redis.resp(), input+"QUIT\r\n"), transcript(t, kv.resp(), input+"QUIT\r\n"), "%q", input)
	}
}

func TestAuthAgreesWithRedis(t *testing.T) {
	redis, kv := startComparableRedis(t, "--requirepass", "secret"), startKV(t, "kernel", "--password-file", passwordFile(t))
	for _, input := range []string{
		"GET a\nPING\nMULTI\nNOSUCH\nGET\nHELLO 3\n", "AUTH wrong\nGET a\n", "AUTH secret\nGET a\nAUTH wrong\nGET a\nRESET\nGET a\n", "AUTH other secret\nAUTH default secret\nGET a\n",
		"HELLO 3 AUTH default wrong\nGET a\n", "*11\r\n", "*1\r\n$16385\r\n",
	} {
		assert.Equal(t, transcript(t, redis.resp(), input+"QUIT\r\n"), transcript(t, kv.resp(), input+"QUIT\r\n"), "%q", input)
	}
}
