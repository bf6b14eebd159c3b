package server

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A linkLocalListener makes every client seem to be at fe80::1%eth0.
type linkLocalListener struct{ net.Listener }

func (ln linkLocalListener) Accept() (net.Conn, error) {
	c, err := ln.Listener.Accept()
	return linkLocalConn{c}, err
}

type linkLocalConn struct{ net.Conn }

func (linkLocalConn) RemoteAddr() net.Addr {
	return &net.TCPAddr{IP: net.ParseIP("fe80::1"), Zone: "eth0", Port: 40000}
}

func TestLinkLocalClientIsNamedWithoutItsZone(t *testing.T) {
	upstream := upstreamOf(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Header["X-Forwarded-For"], r.Header["X-Real-Ip"])
	})
	onEachProtocol(t, func(t *testing.T, p protocol) {
		settings := proxyTo(t, upstream)
		settings.AccessLog = filepath.Join(t.TempDir(), "log")
		r := newRigBehind(t, settings, func(ln net.Listener) net.Listener { return linkLocalListener{ln} })
		assert.Equal(t, "[fe80::1] [fe80::1]", r.client(t, p).get(t, "a/").text)
		awaitLog(t, settings.AccessLog, "fe80::1 - - [")
	})
}
