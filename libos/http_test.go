package libos_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valyala/fasthttp"

	tp "github.com/duet/duet/libos/internal/testpair"
)

func TestNetHTTP(t *testing.T) {
	body := tp.Noise(600 << 10)
	tp.On(t, tp.Duet, func(t *testing.T, p tp.Pair) {
		for _, mode := range []string{"plain", "tls", "h2"} {
			server := &httptest.Server{Listener: p.Listen(t), EnableHTTP2: mode == "h2", Config: &http.Server{
				ReadTimeout: tp.Patience, WriteTimeout: tp.Patience,
				Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					got, _ := io.ReadAll(r.Body) // the client compares
					_, _ = w.Write(got)
				}),
			}}
			if mode == "plain" {
				server.Start()
			} else {
				server.StartTLS()
			}
			t.Cleanup(server.Close)
			client := server.Client()
			transport := client.Transport.(*http.Transport)
			transport.DialContext = p.Client.DialContext
			if mode != "plain" {
				transport.TLSClientConfig.ServerName = "example.com" // the name in httptest's certificate
			}
			for range 2 {
				response, err := client.Post(server.URL, "", bytes.NewReader(body))
				require.NoError(t, err)
				assert.Equal(t, mode == "h2", response.ProtoMajor == 2)
				tp.ExpectToEOF(t, response.Body, body)
				require.NoError(t, response.Body.Close())
			}
		}
	})
}

func serveHTTP(t *testing.T, p tp.Pair, handler http.HandlerFunc) net.Conn {
	ln := p.Listen(t)
	go func() { _ = http.Serve(ln, handler) }()
	c := p.Dial(t, "tcp", ln.Addr().String())
	tp.Send(t, c, "GET / HTTP/1.1\r\nHost: duet\r\n\r\n")
	return c
}

func TestHijack(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		c := serveHTTP(t, p, func(w http.ResponseWriter, _ *http.Request) {
			letBlock() // net/http's background read
			if c, buffered, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
				defer c.Close()
				_, _ = io.WriteString(c, "hijacked")
				_, _ = io.CopyN(c, buffered, 4)
			}
		})
		tp.Expect(t, c, "hijacked")
		tp.Send(t, c, "echo")
		tp.ExpectToEOF(t, c, []byte("echo"))
	})
}

func TestRequestIsCancelledWhenItsClientLeaves(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		ended := make(chan error, 1)
		c := serveHTTP(t, p, func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			ended <- r.Context().Err()
		})
		require.NoError(t, c.Close())
		assert.ErrorIs(t, tp.Await(t, ended), context.Canceled)
	})
}

func TestFasthttp(t *testing.T) {
	body := tp.Noise(600 << 10)
	tp.On(t, tp.Duet, func(t *testing.T, p tp.Pair) {
		ln := p.Listen(t)
		server := &fasthttp.Server{TCPKeepalive: true, ReadTimeout: tp.Patience, Handler: func(c *fasthttp.RequestCtx) { c.SetBody(c.PostBody()) }}
		served := tp.Go(func() error { return server.Serve(ln) })
		client := &fasthttp.HostClient{Addr: ln.Addr().String(), Dial: func(address string) (net.Conn, error) {
			return p.Client.DialContext(t.Context(), "tcp", address)
		}}
		for _, size := range []int{1, len(body), 1} {
			var request fasthttp.Request
			var response fasthttp.Response
			request.SetRequestURI("http://duet/")
			request.Header.SetMethod("POST")
			request.SetBody(body[:size])
			require.NoError(t, client.DoTimeout(&request, &response, tp.Patience))
			assert.True(t, bytes.Equal(body[:size], response.Body()))
		}
		client.CloseIdleConnections()
		require.NoError(t, server.ShutdownWithContext(tp.Context(t)))
		assert.NoError(t, tp.Await(t, served))
	})
}
