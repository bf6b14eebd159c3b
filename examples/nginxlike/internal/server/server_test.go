package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
)

func (a *answer) certifiedFor() string { return a.TLS.PeerCertificates[0].DNSNames[0] }

func TestVirtualHosts(t *testing.T) {
	r := newRig(t, configOf(hostOf(t, "first"), hostOf(t, "wild", "*.example"), hostOf(t, "deep", "*.b.example"), hostOf(t, "exact", "a.example")))
	onEachProtocol(t, func(t *testing.T, p protocol) {
		c := r.client(t, p)
		for name, want := range map[string]string{
			"a.example": "exact", "A.Example.:99": "exact", "x.y.example": "wild", "b.example": "wild", "x.b.example": "deep", "example": "first", "[::1]:80": "first",
		} {
			got := c.get(t, name+"/")
			if assert.Equal(t, want, got.text, name); got.TLS != nil {
				assert.Equal(t, want, got.certifiedFor(), name)
			}
		}
	})
	assert.Equal(t, "exact", r.wire(t, "plain").send(t, request("GET http://a.example")).receive(t).text)
	assert.Contains(t, r.wire(t, "secure").send(t, request("GET /")).receive(t).text, "use https://")
}

func TestFilesAndTheirLog(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		settings := configOf(hostOf(t, "files"))
		settings.AccessLog = filepath.Join(t.TempDir(), "log")
		c := newRig(t, settings).client(t, p)
		zipped := c.get(t, "a/large.txt")
		assert.True(t, zipped.Uncompressed)
		assert.True(t, zipped.text == string(files["large.txt"].Data))
		assert.Equal(t, "234", c.get(t, "a/large.txt", "Range", "bytes=1-3").text)
		assert.EqualValues(t, 4<<20, c.start(t, "HEAD", "a/4m", nil).finish(t).ContentLength)
		c.get(t, "a/docs/?q", "Referer", "r", "User-Agent", `"u"`)
		awaitLog(t, settings.AccessLog, `] "GET /docs/?q `+p.name+`" 200 4 "r" "\x22u\x22"`+"\n")
		awaitLog(t, settings.AccessLog, `] "HEAD /4m `+p.name+`" 200 0 `)
		awaitLog(t, settings.AccessLog, "127.0.0.1 - - [")
	})
}

func awaitLog(t *testing.T, path, text string) {
	t.Helper()
	require.Eventually(t, func() bool {
		log, _ := os.ReadFile(path)
		return strings.Contains(string(log), text)
	}, patience, time.Millisecond, text)
}

func TestReloadChangesEverythingAndDropsNothing(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		r := newRig(t, configOf(hostOf(t, "files")))
		kept, plain := r.client(t, p), r.wire(t, "plain")
		kept.get(t, "a/8k")
		download := r.client(t, p).start(t, "GET", "a/large.txt", nil, "Accept-Encoding", "identity")

		next := configOf(hostOf(t, "new"))
		next.Limits.BodyBytes = 1
		next.Hosts[0].Listen = append(next.Hosts[0].Listen, "added")
		r.apply(t, next)

		assert.Equal(t, "new", kept.get(t, "a/").text)
		assert.Equal(t, http.StatusRequestEntityTooLarge, kept.start(t, "POST", "a/", strings.NewReader("ab")).StatusCode)
		if p.name == "HTTP/2.0" { // on HTTP/1.1, a client may dial again of its own accord
			assert.Equal(t, 1, kept.connections())
		}
		assert.Equal(t, "new", plain.send(t, request("GET /")).receive(t).text)
		assert.Len(t, download.finish(t).text, len(files["large.txt"].Data))
		assert.Equal(t, "new", r.client(t, protocols[2]).get(t, "a/").certifiedFor())
		assert.Equal(t, "new", r.wire(t, "added").send(t, request("GET /")).receive(t).text)
	})
}

func TestClientOfARemovedOrSecuredListenerGetsALastAnswer(t *testing.T) {
	for _, secured := range [][]string{{"other"}, {"plain"}} {
		r := newRig(t, configOf(hostOf(t, "old")))
		c := r.wire(t, "plain")
		assert.False(t, c.send(t, request("GET /")).receive(t).Close)
		next := hostOf(t, "new")
		next.Listen, next.ListenTLS = nil, secured
		r.apply(t, configOf(next))
		last := c.send(t, request("GET /")).receive(t)
		assert.Equal(t, "old", last.text)
		assert.True(t, last.Close)
		assert.Len(t, r.listeners, 1)
		assert.Equal(t, "new", r.client(t, protocol{"HTTP/2.0", "https", secured[0]}).get(t, "a/").text)
	}
}

func TestBadReloadChangesNothing(t *testing.T) {
	r := newRig(t, configOf(hostOf(t, "old")))
	noKey, noPort, noLog := configOf(hostOf(t, "new")), configOf(hostOf(t, "new")), configOf(hostOf(t, "new"))
	noKey.Hosts[0].Key = hostOf(t, "other").Key
	noPort.Hosts[0].Listen, noPort.Hosts[0].Place = []string{"added", "taken"}, "a.toml:3"
	noLog.AccessLog = t.TempDir()
	_, err := r.Apply(noKey)
	assert.ErrorContains(t, err, "does not match")
	_, err = r.Apply(noPort)
	assert.ErrorContains(t, err, "a.toml:3: listen: address already in use; ")
	_, err = r.Apply(noLog)
	assert.ErrorContains(t, err, "is a directory; ")
	assert.Len(t, r.listeners, 2)
	onEachProtocol(t, func(t *testing.T, p protocol) { assert.Equal(t, "old", r.client(t, p).get(t, "a/").text) })
}

func TestConnectionLimit(t *testing.T) {
	settings := configOf(hostOf(t, "site"))
	settings.Limits.Connections = 1
	r := newRig(t, settings)
	first := r.wire(t, "plain")
	first.send(t, request("GET /")).receive(t)
	assert.Equal(t, http.StatusServiceUnavailable, r.wire(t, "plain").receive(t).StatusCode)
	require.NoError(t, first.Close())
	require.Eventually(t, func() bool { return r.Connections() == 0 }, patience, time.Millisecond)
	assert.Equal(t, "site", r.wire(t, "plain").send(t, request("GET /")).receive(t).text)
}

func TestShutdownFinishesDownloadsAndWaitsForNobodyElse(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		settings := configOf(hostOf(t, "files"))
		settings.Limits.HeaderTimeout, settings.Limits.IdleTimeout = time.Hour, time.Hour
		r := newRig(t, settings)
		r.wire(t, p.address)
		r.client(t, p).get(t, "a/8k")
		download := r.client(t, p).start(t, "GET", "a/large.txt", nil, "Accept-Encoding", "identity")
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		ended := make(chan error)
		go func() { ended <- r.Shutdown(ctx) }()
		assert.Len(t, download.finish(t).text, len(files["large.txt"].Data))
		assert.NoError(t, <-ended)
	})
}

func TestStreamThatIsNotTakenIsReset(t *testing.T) {
	settings := configOf(hostOf(t, "files"))
	settings.AccessLog = filepath.Join(t.TempDir(), "log")
	r := newRig(t, settings)
	c := r.client(t, protocols[2])
	c.get(t, "a/8k")
	settings.Limits.SendTimeout = 200 * time.Millisecond
	r.apply(t, settings)
	response, err := c.Transport.RoundTrip(plainRequest(t, "https://a/large.txt")) // larger than the client's window
	awaitLog(t, settings.AccessLog, "/large.txt")
	if err == nil {
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
	}
	assert.Error(t, err)
}

func TestUnfinishedHandshakeIsDropped(t *testing.T) {
	settings := configOf(hostOf(t, "site"))
	settings.Limits.HeaderTimeout = 20 * time.Millisecond
	_, err := newRig(t, settings).wire(t, "secure").in.ReadByte()
	assert.ErrorIs(t, err, io.EOF)
}

func TestUnfinishedHTTP2HeaderIsDropped(t *testing.T) {
	settings := configOf(hostOf(t, "site"))
	settings.Limits.HeaderTimeout, settings.Limits.IdleTimeout = time.Hour, 100*time.Millisecond
	c := tls.Client(newRig(t, settings).wire(t, "secure").Conn, &tls.Config{InsecureSkipVerify: true, NextProtos: []string{http2.NextProtoTLS}})
	require.NoError(t, c.Handshake())
	start := bytes.NewBufferString(http2.ClientPreface)
	frames := http2.NewFramer(start, nil)
	require.NoError(t, frames.WriteSettings())
	require.NoError(t, frames.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte{0x82}})) // ":method: GET", and more to come
	_, _ = start.WriteTo(c)                                                                                    // on a slow machine, the server may have left already
	_, err := io.Copy(io.Discard, c)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func plainRequest(t *testing.T, url string) *http.Request {
	request, err := http.NewRequestWithContext(t.Context(), "GET", url, nil)
	require.NoError(t, err)
	request.Header.Set("Accept-Encoding", "identity")
	return request
}

type sizedConn struct {
	net.Conn
	sendBytes int
}

func (c *sizedConn) SetWriteBuffer(bytes int) error {
	c.sendBytes = bytes
	return nil
}

func TestManyConnectionsGetShortSendQueues(t *testing.T) {
	r := newRig(t, configOf(hostOf(t, "site")))
	r.loaded.ports[0].limits.HeaderTimeout = time.Hour
	var sizes []int
	for range manyConnections + 1 {
		_, far := net.Pipe()
		c := &sizedConn{Conn: far}
		r.admit(r.listeners["plain"], c)
		sizes = append(sizes, c.sendBytes)
	}
	assert.Equal(t, []int{0, shortSendQueueBytes}, sizes[manyConnections-1:])
}
