//go:build linux

package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testenv"
)

// largeMessage fills many frames.
const largeMessage = 200_000

var largeMessages = fmt.Sprint("--size=", largeMessage)

// inBothRoles has a library's server on the host and its client on Linux, and then the other way round.
func inBothRoles(t *testing.T, test func(t *testing.T, server, client host)) {
	needSmallPrograms(t)
	t.Run("server", func(t *testing.T) { onEachSite(t, 1, func(t *testing.T, s site) { test(t, s.hosts[0], s.client) }) })
	t.Run("client", func(t *testing.T) { onEachSite(t, 1, func(t *testing.T, s site) { test(t, s.client, s.hosts[0]) }) })
}

// The client's sockets are connected, so an answer from the server's other address would not reach it.
func TestUnmodifiedDNSAnswersFromTheAddressThatWasAsked(t *testing.T) {
	const leastFrame = 60
	needSmallPrograms(t)
	onEachSite(t, 1, func(t *testing.T, s site) {
		h, dir, queries := s.hosts[0], t.TempDir(), 0
		server := h.start(t, dir, readyLine, "dns")
		for addr := range h.addrs {
			for _, network := range []string{"udp", "tcp"} {
				queries += s.client.runLoad(t, dir, "dns", "--server", h.endpoint(addr, 53), "--network", network)
			}
		}
		h.requireCarried(t, server, queries*leastFrame, queries*leastFrame)
	})
}

func TestUnmodifiedQUICUsesECNAndBatches(t *testing.T) {
	inBothRoles(t, func(t *testing.T, serverHost, clientHost host) {
		dir := webDir(t, nil)
		server := serverHost.start(t, dir, readyLine, "quic", "--trace")
		client, echoes := clientHost.runResidentLoad(t, dir, "quic", "--trace", "--server", serverHost.at(443), largeMessages)
		for _, p := range []*process{server, client} {
			for _, feature := range []string{"ECN is capable", "read a batch", "sent segments"} {
				p.awaitLog(t, feature)
			}
			assert.NotContains(t, p.stderr.String(), "ECN is failed")
			assert.NotContains(t, p.stderr.String(), "buffer size")
		}
		serverHost.requireCarried(t, server, echoes*largeMessage, echoes*largeMessage)
		clientHost.requireCarried(t, client, echoes*largeMessage, echoes*largeMessage)
	})
}

func TestUnmodifiedGRPC(t *testing.T) {
	inBothRoles(t, func(t *testing.T, serverHost, clientHost host) {
		dir := t.TempDir()
		server := serverHost.start(t, dir, readyLine, "grpc")
		args := []string{"--server", serverHost.at(50051), largeMessages}
		streamed := clientHost.runLoad(t, dir, "grpc", append(args, "--stream")...) * largeMessage
		client, calls := clientHost.runResidentLoad(t, dir, "grpc", args...)
		called := calls * largeMessage
		serverHost.requireCarried(t, server, streamed+called, streamed+called)
		clientHost.requireCarried(t, client, called, called)
	})
}

// Redis has no port but that for TLS, so a client that had dropped TLS would fail.
func TestUnmodifiedRedisClientKeepsTLS(t *testing.T) {
	testenv.NeedPrograms(t, "redis-server")
	needSmallPrograms(t)
	onEachSite(t, 1, func(t *testing.T, s site) {
		dir := webDir(t, nil)
		cmd := exec.Command("redis-server", "--port", "0", "--tls-port", "6379", "--tls-cert-file", "site.pem", "--tls-key-file", "site.key",
			"--tls-auth-clients", "no", "--requirepass", "secret", "--save", "")
		cmd.Dir = dir
		redis := spawn(t, s.client.ns, cmd)
		require.Eventually(t, func() bool { return strings.Contains(redis.stdout.String(), "Ready to accept") }, patience, pollStep)
		client, gets := s.hosts[0].runResidentLoad(t, dir, "redis", "--server", s.client.at(6379), "--password=secret", largeMessages)
		s.hosts[0].requireCarried(t, client, gets*largeMessage, largeMessage)
	})
}
