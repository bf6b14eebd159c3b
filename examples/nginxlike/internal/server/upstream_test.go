package server

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"
)

func TestStrippedPathKeepsItsFirstSlash(t *testing.T) {
	settings := proxyTo(t, upstreamOf(t, func(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, r.RequestURI) }))
	settings.Hosts[0].Proxies[0].Path, settings.Hosts[0].Proxies[0].StripPath = "/api/", true
	c := newRig(t, settings).client(t, protocols[0])
	for path, want := range map[string]string{"/api%2Fa": "/a", "/api%2f": "/", "/api/a%2Fb": "/a%2Fb"} {
		assert.Equal(t, want, c.get(t, "a"+path).text, path)
	}
}

func TestUpstreamThatFailsItsHandshakeIsPassedOver(t *testing.T) {
	s := httptest.NewTLSServer(http.NotFoundHandler()) // no system trusts its certificate
	t.Cleanup(s.Close)
	untrusted := &url.URL{Scheme: "https", Host: s.Listener.Addr().String()}
	c := newRig(t, proxyTo(t, untrusted, upstreamOf(t, echoBody))).client(t, protocols[0])
	assert.Equal(t, "content", c.start(t, "POST", "a/", strings.NewReader("content")).finish(t).text)
	assert.Equal(t, http.StatusBadGateway, newRig(t, proxyTo(t, untrusted)).client(t, protocols[0]).get(t, "a/").StatusCode)
}

func TestSilentHandshakeIs504(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	settings := proxyTo(t, &url.URL{Scheme: "https", Host: ln.Addr().String()})
	settings.Limits.ConnectTimeout = 20 * time.Millisecond
	assert.Equal(t, http.StatusGatewayTimeout, newRig(t, settings).client(t, protocols[0]).get(t, "a/").StatusCode)
}

func TestResponseThatGoesSilentIsCut(t *testing.T) {
	settings := proxyTo(t, upstreamOf(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "half")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	settings.Limits.UpstreamTimeout = 200 * time.Millisecond
	got, err := io.ReadAll(newRig(t, settings).wire(t, "plain").send(t, request("GET /", "Connection: close")))
	require.NoError(t, err)
	assert.Regexp(t, `^HTTP/1.1 504 |\r\nhalf\r\n$`, string(got), "on a slow machine, even the header is late")
}

func TestWebSocketLibraryThroughTheProxy(t *testing.T) {
	echo := websocket.Handler(func(ws *websocket.Conn) {
		var message string
		for websocket.Message.Receive(ws, &message) == nil && message != "leave" && websocket.Message.Send(ws, message) == nil {
			continue
		}
	})
	r := newRig(t, proxyTo(t, upstreamOf(t, echo.ServeHTTP)))
	for _, address := range []string{"plain", "secure"} {
		settings, err := websocket.NewConfig("ws://a/", "http://a")
		require.NoError(t, err)
		c := r.wire(t, address).Conn
		if address == "secure" {
			c = tls.Client(c, &tls.Config{InsecureSkipVerify: true})
		}
		ws, err := websocket.NewClient(settings, c)
		require.NoError(t, err)
		var got string
		for _, message := range []string{"short", strings.Repeat("past body_size ", 100_000)} {
			require.NoError(t, websocket.Message.Send(ws, message))
			require.NoError(t, websocket.Message.Receive(ws, &got))
			assert.True(t, got == message)
		}
		require.NoError(t, websocket.Message.Send(ws, "leave"))
		assert.ErrorIs(t, websocket.Message.Receive(ws, &got), io.EOF)
	}
}
