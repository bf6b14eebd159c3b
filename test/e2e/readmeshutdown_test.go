//go:build linux

package e2e

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
)

// A request that outlasts the server's grace must not use up the time for delivering other responses.
func TestReadmeServerDeliversAfterARequestThatNeverEnds(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for the example's 10 s")
	}
	t.Parallel()
	// The responses are more than the client's buffer holds, and less than the stack's.
	const requests = 2000
	r, dir := newRig(t, xdpLink, testnet.VethOptions{}), publicDir(t)
	buildReadmeServer(t, dir)
	cmd := command(r.env, "server")
	cmd.Path = filepath.Join(dir, "server")
	server := spawn(t, r.server.Namespace, cmd)
	addr := netip.AddrPortFrom(duetIP, 8080)
	requirePage(t, r.client.Namespace, "http://"+addr.String()+"/", "Hello from Duet\n")

	endless, slow := r.dial(t, "tcp", addr), r.dial(t, "tcp", addr)
	tell(t, endless, "POST / HTTP/1.1\r\nHost: duet\r\nContent-Length: 100\r\n\r\n")
	const request = "GET / HTTP/1.1\r\nHost: duet\r\n"
	tell(t, slow, strings.Repeat(request+"\r\n", requests-1)+request+"Connection: close\r\n\r")
	require.Eventually(t, func() bool {
		sockets, _ := r.server.Namespace.Run(command(nil, "duet", "ss", strconv.Itoa(cmd.Process.Pid)))
		return strings.Contains(sockets, "FIN-WAIT-1")
	}, patience, pollStep, "the server has not finished its responses")

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	_, _ = io.Copy(io.Discard, endless) // it ends when libos.Shutdown begins
	time.Sleep(300 * time.Millisecond)
	responses := bufio.NewReader(slow)
	for i := range requests {
		response, err := http.ReadResponse(responses, nil)
		require.NoError(t, err, "response %d", i)
		_, err = io.Copy(io.Discard, response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close()), "response %d", i)
	}
	_, err := responses.ReadByte()
	assert.Equal(t, io.EOF, err)
	assert.Zero(t, server.awaitExit(t))
}
