package main

import (
	"bytes"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPingCountsBothWays(t *testing.T) {
	const size = 1 << 20
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	go func() { _ = serve(blockingListener{ln}, size) }()
	c, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	defer c.Close()

	traffic, err := ping(c, size, 0)
	require.NoError(t, err)
	assert.EqualValues(t, 1, traffic.Requests)
	assert.EqualValues(t, 2*size, traffic.Bytes)
}

// A repeater answers every message with the first.
type repeater struct{ first []byte }

func (p *repeater) Read(b []byte) (int, error) { return copy(b, p.first), nil }
func (p *repeater) Write(b []byte) (int, error) {
	if p.first == nil {
		p.first = bytes.Clone(b)
	}
	return len(b), nil
}

func TestPingNoticesAStaleReply(t *testing.T) {
	_, err := ping(new(repeater), 8, 0)
	assert.EqualError(t, err, "reply 2 differs from its message")
}
