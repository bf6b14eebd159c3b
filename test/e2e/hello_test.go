//go:build linux

package e2e

import (
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

const greeting = "Hello, world\n"

var (
	helloServers = []string{"http", "fasthttp", "gnet"}
	duetURL      = "http://" + duetIP.String() + "/"
	wrkRate      = regexp.MustCompile(`Requests/sec:\s+(\d+)`)
)

func curl(t *testing.T, ns *testnet.Namespace, args ...string) string {
	t.Helper()
	return runTool(t, ns, "curl", append([]string{"--disable", "--silent", "--show-error", "--fail"}, args...)...)
}

// wrk loads Duet for a second, and returns the requests per second. None may fail.
func wrk(t *testing.T, ns *testnet.Namespace, args ...string) int {
	t.Helper()
	report := runTool(t, ns, "wrk", append(args, "-t1", "-c64", "-d1s", "--timeout", "30s", duetURL)...)
	require.NotContains(t, report, "Socket errors")
	require.NotContains(t, report, "Non-2xx")
	match := wrkRate.FindStringSubmatch(report)
	require.NotNil(t, match, report)
	rate, err := strconv.Atoi(match[1])
	require.NoError(t, err)
	require.Positive(t, rate, report)
	return rate
}

// ping sends unfragmented packets that carry size bytes, and returns the line of round-trip times.
func ping(t *testing.T, ns *testnet.Namespace, size int) string {
	t.Helper()
	return pingTo(t, ns, duetIP.String(), size)
}

func pingTo(t *testing.T, ns *testnet.Namespace, host string, size int) string {
	t.Helper()
	report := runTool(t, ns, "ping", "-n", "-c3", "-i0.01", "-w30", "-Mdo", "-s", strconv.Itoa(size), host)
	require.NotRegexp(t, "wrong data|DUP|BAD|truncated", report)
	_, times, found := strings.Cut(report, "rtt ")
	require.True(t, found, report)
	return strings.TrimSpace(times)
}

func TestHelloAnswersCurlWrkAndPing(t *testing.T) {
	onEachLink(t, func(t *testing.T, l link) {
		for _, server := range helloServers {
			t.Run(server, func(t *testing.T) {
				r := newRig(t, l, testnet.VethOptions{})
				linux := r.client.Namespace
				hello := r.start(t, "hello", "--listen", ":80", "--server", server)

				assert.Equal(t, greeting+"1"+greeting+"0", curl(t, linux, "--write-out", "%{num_connects}", duetURL, duetURL+"any/path?x=1"))
				assert.Equal(t, greeting, curl(t, linux, "--http1.0", duetURL))
				assert.Equal(t, greeting, curl(t, linux, "--data", strings.Repeat("x", 100_000), duetURL))
				assert.Contains(t, curl(t, linux, "--head", duetURL), "Content-Length: 13\r\n")
				t.Logf("ping %s; wrk %d requests/s", ping(t, linux, 1472), wrk(t, linux))

				start := time.Now()
				hello.stopWith(t, syscall.SIGTERM)
				t.Logf("stopped in %v", time.Since(start).Round(time.Millisecond))
				assert.Regexp(t, `^[^\n]* ready address=\S*:80\n$`, hello.messages())
			})
		}
	})
}

func TestHelloNeedsNoRootOnTheDefaultLink(t *testing.T) {
	for _, server := range helloServers {
		t.Run(server, func(t *testing.T) {
			ns := testrig.Namespace(t)
			hello := spawn(t, ns, asNobody(command(nil, "plain/hello", "--server", server)))
			hello.awaitReady(t)
			assert.Equal(t, greeting, curl(t, ns, "http://127.0.0.1:8080/"))
			hello.stopWith(t, syscall.SIGINT)
		})
	}
}
