package kv

import (
	"bufio"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// firstLineOf runs a mode of redis-cli that never ends, until it prints a line that matches.
func firstLineOf(t *testing.T, s server, pattern string, args ...string) []string {
	cmd := exec.CommandContext(t.Context(), "stdbuf", append([]string{"-oL", "redis-cli", "-h", host, "-p", s.respPort}, args...)...)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	for lines, n := bufio.NewScanner(output), 0; n < 5 && lines.Scan(); n++ {
		if match := regexp.MustCompile(pattern).FindStringSubmatch(lines.Text()); match != nil {
			return match[1:]
		}
	}
	require.FailNow(t, "no line matches", "%s in redis-cli %v", pattern, args)
	return nil
}

func TestEachModeOfRedisCLIGivesTrueFigures(t *testing.T) {
	for name, s := range map[string]server{"kv": startKV(t, "local"), "redis": startRedis(t)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cli := func(args ...string) string {
				return tool(t, nil, "redis-cli", append([]string{"-h", host, "-p", s.respPort}, args...)...)
			}
			c := dial(t, s.resp())
			c.do("MSET", "small", "x", "large", strings.Repeat("x", 10_000))
			// The columns are keys, memory, clients and blocked clients.
			assert.Equal(t, []string{"2", "0"}, firstLineOf(t, s, `^(\d+) +[\d.]+[BKM] +[23] +(\S+) +\d+ `, "--stat"))
			assert.Contains(t, cli("--bigkeys"), "2 strings with 10001 bytes")
			assert.Regexp(t, `Biggest string found '"large"' has 1[01]\d{3} bytes`, cli("--memkeys"))
			assert.Regexp(t, `2 strings with 1[01]\d{3} bytes`, cli("--memkeys-samples", "3"))
			assert.Equal(t, "large\n", cli("--scan", "--pattern", "l*"))
			assert.Regexp(t, `^\d+ \d+ [\d.]+ [1-9]\d*\n$`, cli("--latency", "-i", "0.1"))
			// With one key, every GET finds what a SET has just stored.
			assert.Equal(t, []string{"0"}, firstLineOf(t, s, `Gets/sec \| Hits: [1-9]\d* \(100.00%\) \| Misses: (\d+)`, "--lru-test", "1"))
			hotKeys, err := exec.Command("redis-cli", "-h", host, "-p", s.respPort, "--hotkeys").CombinedOutput()
			assert.Error(t, err)
			assert.Contains(t, string(hotKeys), "An LFU maxmemory policy is not selected")
		})
	}
}

// clientFields are those of CLIENT LIST that must be the same in kv and in Redis.
var clientFields = regexp.MustCompile(` (addr|laddr|name|flags|db|sub|multi|user)=\S*`)

func TestClientListAgreesWithRedis(t *testing.T) {
	var transcripts []string
	for _, s := range []server{startKV(t, "local"), startRedis(t)} {
		asker, other := dial(t, s.resp()), dial(t, s.resp())
		id := strings.Trim(other.do("CLIENT", "ID"), ":\r\n")
		for _, request := range []string{"CLIENT SETNAME other", "SELECT 3", "MULTI", "GET a"} {
			other.do(strings.Fields(request)...)
		}
		listed := asker.do("CLIENT", "LIST")
		assert.Regexp(t, `id=`+id+` .* age=\d\d? idle=\d\d? `, listed)
		transcript := fmt.Sprint(strings.Contains(listed, " addr="+asker.LocalAddr().String()+" "))
		for _, request := range []string{
			"CLIENT LIST ID 0 " + id, "CLIENT INFO", "CLIENT LIST TYPE pubsub", "CLIENT LIST TYPE x", "CLIENT LIST ID x", "CLIENT LIST x",
			"MEMORY USAGE absent", "MEMORY USAGE a SAMPLES", "MEMORY USAGE a SAMPLES x", "OBJECT IDLETIME absent", "READONLY",
		} {
			reply := asker.do(strings.Fields(request)...)
			if strings.Contains(reply, "id=") {
				reply = strings.Join(clientFields.FindAllString(reply, -1), "")
			}
			transcript += "\n" + strings.TrimSuffix(request, id) + ": " + reply
		}
		transcripts = append(transcripts, strings.NewReplacer(
			asker.LocalAddr().String(), "ASKER", other.LocalAddr().String(), "OTHER", s.resp(), "SERVER").Replace(transcript))
		require.NoError(t, other.Close())
		require.Eventually(t, func() bool { return !strings.Contains(asker.do("CLIENT", "LIST"), "name=other") }, patience, patience/1000)
	}
	assert.Equal(t, transcripts[1], transcripts[0])
}
