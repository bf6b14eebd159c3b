//go:build linux

package e2e

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
)

var webAddr = netip.AddrPortFrom(duetIP, 80)

func (r *rig) get(t *testing.T, path string, readBuffer int) *http.Response {
	t.Helper()
	c := r.dial(t, "tcp", webAddr).(*net.TCPConn)
	require.NoError(t, c.SetReadBuffer(readBuffer))
	_, err := io.WriteString(c, "GET "+path+" HTTP/1.1\r\nHost: duet\r\n\r\n")
	require.NoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(c), nil)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode)
	return response
}

func (r *rig) refusesConnections() bool {
	return errors.Is(r.client.Namespace.Do(func() error {
		c, err := net.DialTimeout("tcp", webAddr.String(), time.Second)
		if err == nil {
			_ = c.Close()
		}
		return err
	}), syscall.ECONNREFUSED)
}

func TestSIGTERMDuringADownloadLosesNothing(t *testing.T) {
	// The tail is more than the client's buffer holds, and less than the stack's.
	const readBuffer, tail = 64 << 10, 192 << 10
	size, root := sized[int64](64*mib, 16*mib), t.TempDir()
	content, err := io.ReadAll(randomBytes(size))
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(root, "large"), content, 0o644))
	want := sha256.Sum256(content)

	onEachLink(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		server := r.start(t, "nginxlike", "--listen", ":80", "--root", root)
		response, hash := r.get(t, "/large", readBuffer), sha256.New()
		defer response.Body.Close()

		require.NoError(t, server.cmd.Process.Signal(syscall.SIGTERM))
		require.Eventually(t, r.refusesConnections, patience, pollStep)
		_, err := io.CopyN(hash, response.Body, size-tail)
		require.NoError(t, err)
		// The server has now written everything, and only the stack keeps the process alive.
		time.Sleep(500 * time.Millisecond)
		_, err = io.Copy(hash, response.Body)
		require.NoError(t, err)

		assert.Equal(t, want[:], hash.Sum(nil))
		assert.Zero(t, server.awaitExit(t))
	})
}

func TestIdleClientsDoNotHoldUpSIGTERM(t *testing.T) {
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		for _, server := range helloServers {
			t.Run(server, func(t *testing.T) {
				r := newRig(t, l, testnet.VethOptions{})
				hello := r.start(t, "hello", "--listen", ":80", "--server", server)
				require.NoError(t, r.get(t, "/", 64<<10).Body.Close())
				hello.stopWith(t, syscall.SIGTERM)
			})
		}
	})
}
