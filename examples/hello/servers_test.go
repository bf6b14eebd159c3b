package main

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func freeAddress(t *testing.T) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	return ln.Addr().String()
}

func TestServersAnswerAlike(t *testing.T) {
	t.Setenv("DUET_LINK", "local")
	for name, newServer := range servers {
		t.Run(name, func(t *testing.T) {
			server, address := newServer(), freeAddress(t)
			ready, ended := make(chan string, 1), make(chan error, 1)
			go func() { ended <- server.Run(address, func(bound string) { ready <- bound }) }()
			select {
			case bound := <-ready:
				require.Equal(t, address, bound)
			case err := <-ended:
				t.Fatal(err)
			}

			c, err := net.Dial("tcp", address)
			require.NoError(t, err)
			defer c.Close()
			require.NoError(t, c.SetDeadline(time.Now().Add(time.Minute)))
			_, err = io.WriteString(c, "POST /a//b HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi"+
				"HEAD / HTTP/1.1\r\nHost: a\r\n\r\n"+
				"GET /?q HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
			require.NoError(t, err)
			in := bufio.NewReader(c)
			for _, want := range []struct{ method, body string }{{"POST", "Hello, world\n"}, {"HEAD", ""}, {"GET", "Hello, world\n"}} {
				response, err := http.ReadResponse(in, &http.Request{Method: want.method})
				require.NoError(t, err)
				body, err := io.ReadAll(response.Body)
				require.NoError(t, err)
				require.NoError(t, response.Body.Close())
				assert.Equal(t, "200 OK", response.Status)
				assert.Equal(t, "text/plain; charset=utf-8", response.Header.Get("Content-Type"))
				assert.EqualValues(t, 13, response.ContentLength)
				assert.Equal(t, want.body, string(body))
			}
			_, err = in.ReadByte()
			assert.ErrorIs(t, err, io.EOF)

			require.NoError(t, server.Stop(t.Context()))
			<-ended
		})
	}
}
