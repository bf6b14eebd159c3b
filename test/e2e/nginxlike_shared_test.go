//go:build linux

package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

func TestNginxlikeProxiesTLSToTLSOnTheSharedLink(t *testing.T) {
	testenv.NeedPrograms(t, "curl")
	r, dir := newRig(t, tapLink, testnet.VethOptions{}), webDir(t, map[string]string{"index.html": "page"})
	n, client := r.startNetd(t), r.client.Namespace
	authority, upstreamAddress := filepath.Join(dir, "site.pem"), net.JoinHostPort(testnet.ClientAddr.Addr().String(), "9443")

	certificate, err := tls.LoadX509KeyPair(authority, filepath.Join(dir, "site.key"))
	require.NoError(t, err)
	routes := http.NewServeMux()
	routes.Handle("/up/socket", websocket.Handler(func(ws *websocket.Conn) { _, _ = io.Copy(ws, ws) }))
	routes.HandleFunc("/up/echo", func(w http.ResponseWriter, r *http.Request) {
		content, _ := io.ReadAll(r.Body)
		peer, _, _ := net.SplitHostPort(r.RemoteAddr)
		_, _ = fmt.Fprintf(w, "%s for %s through %s", content, r.Host, peer)
	})
	upstream := &httptest.Server{
		Listener: testrig.In(t, client, func() (net.Listener, error) { return net.Listen("tcp", upstreamAddress) }),
		Config:   &http.Server{Handler: routes}, TLS: &tls.Config{Certificates: []tls.Certificate{certificate}},
	}
	upstream.StartTLS()
	defer upstream.Close()

	config := webConfig(t, dir, webHost+webProxy("/up/", "https://"+upstreamAddress))
	server := n.launch(t, n.app([]string{"SSL_CERT_FILE=" + authority}, "nginxlike", "--config", config))
	for _, version := range []string{"1.1", "2"} {
		assert.Equal(t, "page 200 "+version, curlWeb(t, client, dir, version, "/"))
		assert.Equal(t, fmt.Sprintf("text for site.test through %s 200 %s", duetIP, version), curlWeb(t, client, dir, version, "/up/echo", "-d", "text"))
	}

	settings, err := websocket.NewConfig("wss://site.test/up/socket", "https://site.test")
	require.NoError(t, err)
	ws, err := websocket.NewClient(settings, tls.Client(r.dial(t, "tcp", netip.AddrPortFrom(duetIP, 443)), &tls.Config{InsecureSkipVerify: true}))
	require.NoError(t, err)
	reloadWeb(t, server, "reloaded")
	var echoed string
	require.NoError(t, websocket.Message.Send(ws, "hello"))
	require.NoError(t, websocket.Message.Receive(ws, &echoed))
	assert.Equal(t, "hello", echoed)
	server.stopWith(t, syscall.SIGTERM)
}
