package kv

import (
	"flag"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var crowd = flag.Int("crowd", 3000, "how many slow and silent clients connect; the open-file limit must be above it")

// fill sets keys to values of one size.
func fill(c conn, keys, size int) {
	const depth = 1000
	value := strings.Repeat("v", size)
	for first := 0; first < keys; first += depth {
		var batch []byte
		for i := range depth {
			batch = fmt.Appendf(batch, "*3\r\n$3\r\nSET\r\n$16\r\nkey:%012d\r\n$%d\r\n%s\r\n", first+i, size, value)
		}
		c.send(string(batch))
		require.Equal(c.t, strings.Repeat("+OK\r\n", depth), string(c.bytes(5*depth)))
	}
}

func TestAMillionKeysTakeLessMemoryThanInRedis(t *testing.T) {
	var resident []int
	for _, s := range []server{startKV(t, "local"), startRedis(t)} {
		fill(dial(t, s.resp()), 1e6, 128)
		resident = append(resident, s.residentBytes(t))
		s.signal(t, syscall.SIGKILL)
	}
	t.Logf("resident: kv %d MiB, Redis %d MiB", resident[0]>>20, resident[1]>>20)
	assert.LessOrEqual(t, resident[0], resident[1])
}

func TestMaxMemoryHoldsAsValuesChangeSize(t *testing.T) {
	kv := startKV(t, "kernel", "--max-memory", "32MiB")
	c := dial(t, kv.resp())
	for _, size := range []int{200, 3000, 500, 8000} {
		fill(c, 40<<20/size, size)
	}
	assert.NotContains(t, c.do("INFO", "stats"), "evicted_keys:0")
	require.Eventually(t, func() bool { return kv.residentBytes(t) < 80<<20 }, patience, 10*time.Millisecond)
	assert.Contains(t, c.do("SET", "huge", strings.Repeat("x", 20<<20)), "-OOM")
}

func TestSlowAndSilentClientsHoldNobodyUp(t *testing.T) {
	for _, link := range links {
		t.Run(link, func(t *testing.T) {
			kv := startKV(t, link)
			c := dial(t, kv.resp())
			c.do("SET", "large", strings.Repeat("x", 1<<20))
			var slow conn
			for i := range *crowd {
				switch i % 4 {
				case 0:
					dial(t, kv.resp())
				case 1:
					dial(t, kv.memcache()).send("set a 0 0 60000000\r\nslow")
				case 2:
					dial(t, kv.resp()).send("*4000000\r\n$60000000\r\nslow")
				default:
					slow = dial(t, kv.resp())
					require.Equal(t, "+PONG\r\n", slow.do("PING")) // and so the listener's queue never overflows
					slow.send("*2\r\n$4\r\nECHO\r\n$2\r\no")
				}
			}
			for range 5 { // each asks for 10 GB, and reads none
				dial(t, kv.resp()).send(strings.Repeat("GET large\r\n", 10000))
			}
			began := time.Now()
			for i := 1; i <= 1000; i++ {
				require.Equal(t, fmt.Sprintf(":%d\r\n", i), c.do("INCR", "n"))
			}
			t.Logf("%v a request and %d MiB resident, beside %d clients", time.Since(began)/1000, kv.residentBytes(t)>>20, *crowd)
			assert.Less(t, kv.residentBytes(t), 1<<30)
			slow.send("k\r\n")
			assert.Equal(t, "$2\r\nok\r\n", slow.reply())
		})
	}
}

func TestUnreadRepliesAreBoundedAndShowTheValuesOfTheirTime(t *testing.T) {
	const size, copies = 16 << 20, 15
	old := strings.Repeat("o", size)
	check := func(t *testing.T, s server, clients int, whileUnread func()) {
		c := dial(t, s.resp())
		c.do("SET", "k", old)
		var readers []conn
		for range clients {
			reader := dial(t, s.resp())
			reader.send("MGET" + strings.Repeat(" k", copies) + "\r\n")
			require.Equal(t, "*15\r\n", reader.line())
			readers = append(readers, reader)
		}
		require.Equal(t, ":16777216\r\n", c.do("SETRANGE", "k", "16000000", "new"))
		whileUnread()
		for range copies {
			require.Equal(t, "$16777216\r\n", readers[0].line())
			require.True(t, string(readers[0].bytes(size)) == old)
			readers[0].line()
		}
		for _, reader := range readers {
			require.NoError(t, reader.Close())
		}
	}
	t.Run("Redis", func(t *testing.T) { check(t, startRedis(t), 1, func() {}) })
	for _, link := range links {
		t.Run(link, func(t *testing.T) {
			kv := startKV(t, link, "--max-memory", "64MiB")
			idle := kv.residentBytes(t)
			check(t, kv, 3, func() {
				t.Logf("%d MiB resident with 720 MiB unread", kv.residentBytes(t)>>20)
				assert.Less(t, kv.residentBytes(t), 200<<20)
			})
			require.Eventually(t, func() bool { return kv.residentBytes(t) < idle+size+16<<20 }, patience, 50*time.Millisecond)
		})
	}
}

func TestUnreadRepliesOfSmallValuesAreBounded(t *testing.T) {
	for _, link := range links {
		kv := startKV(t, link, "--max-unread", "32MiB")
		c, idle := dial(t, kv.resp()), kv.residentBytes(t)
		c.do("SET", "k", strings.Repeat("x", 1000))
		var readers []conn
		for range 30 { // 20 MB each
			reader := dial(t, kv.resp())
			reader.send("MGET" + strings.Repeat(" k", 20000) + "\r\n")
			require.Equal(t, "*20000\r\n", reader.line())
			readers = append(readers, reader)
		}
		assert.Equal(t, "+PONG\r\n", c.do("PING"))
		assert.Less(t, kv.residentBytes(t), 350<<20)
		_, err := io.ReadAll(readers[0].r)
		assert.ErrorIs(t, err, syscall.ECONNRESET)
		readers[29].bytes(20000 * 1009)
		require.Eventually(t, func() bool { return kv.residentBytes(t) < idle+24<<20 }, patience, 50*time.Millisecond)
	}
}

func TestAClientMayWriteItsWholePipelineBeforeItReads(t *testing.T) {
	for _, link := range links {
		c, value := dial(t, startKV(t, link).resp()), strings.Repeat("x", 1000)
		const depth = 40000
		c.send(strings.Repeat(encode("ECHO", value), depth))
		for range depth {
			require.Equal(t, "$1000\r\n"+value+"\r\n", c.reply())
		}
	}
}

func TestAClientThatHalfClosesGetsItsReplies(t *testing.T) {
	c := dial(t, startKV(t, "local").resp())
	c.do("SET", "a", strings.Repeat("x", 99989))
	c.send(strings.Repeat("GET a\r\n", 100))
	require.NoError(t, c.CloseWrite())
	replies, err := io.ReadAll(c.r)
	require.NoError(t, err)
	assert.Equal(t, 100*99999, len(replies))
}

func TestWhatIsTooLargeIsRefused(t *testing.T) {
	kv := startKV(t, "kernel")
	c := dial(t, kv.resp())
	const maxValue = 64 << 20
	assert.Contains(t, c.do("SET", strings.Repeat("k", 65536), "v"), "-ERR key exceeds")
	assert.Equal(t, "+OK\r\n", c.do("SET", strings.Repeat("k", 65535), "v"))
	assert.Equal(t, ":67108864\r\n", c.do("SETRANGE", "a", strconv.Itoa(maxValue-1), "x"))
	assert.Contains(t, c.do("APPEND", "a", "x"), "-ERR string exceeds")
	assert.Contains(t, c.do("SETRANGE", "b", "9223372036854775807", "x"), "-ERR string exceeds")
	assert.Contains(t, c.do("MGET", "a", "a", "a", "a", "a"), "-ERR reply exceeds")
	assert.Equal(t, "SERVER_ERROR object too large for cache\r\nEND\r\n",
		dial(t, kv.memcache()).text(fmt.Sprintf("set a 0 0 %d\r\n%s\r\nget a", maxValue+1, strings.Repeat("x", maxValue+1))))
}

func TestMistakesGetOneLine(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	for args, want := range map[string]string{
		"--resp 6379":                         `--resp "6379"`,
		"--memcache :0":                       "give one from 1 to 65535",
		"--memcache " + taken.Addr().String(): "give --memcache another",
		"--max-memory lots":                   "such as 512MiB",
		"--max-memory 512":                    "1MiB or more",
		"--max-memory 1,5GB":                  "such as 512MiB",
		"--max-unread 5":                      "1MiB or more",
		"--evict-at-start":                    "add --disk",
		"--sync always":                       "add --disk",
		"--sync never":                        "use always or second",
		"--password-file /dev/null":           "holds 0 bytes",
		"--disk file:" + t.TempDir() + "/no":  "--disk file:",
	} {
		for _, link := range links {
			cmd := command(t, link, strings.Fields("--resp "+host+":"+reservePort(t)+" "+args)...)
			output, _ := cmd.CombinedOutput()
			assert.Equal(t, 1, cmd.ProcessState.ExitCode(), args)
			lines := strings.Split(strings.TrimSpace(string(output)), "\n")
			assert.Contains(t, lines[len(lines)-1], want)
			assert.Equal(t, 1, strings.Count(string(output), "kv: "), "%s", output)
		}
	}
}
