package stream

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDrainCountsWhatServeSends(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer ln.Close()
	go func() { _ = Serve(ln) }()
	c, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	defer c.Close()

	traffic, err := Drain(c, 0)
	require.NoError(t, err)
	require.EqualValues(t, blockSize, traffic.Bytes)
}

func TestDrainNoticesOneWrongBit(t *testing.T) {
	data := bytes.Repeat(block(), 2)
	_, err := Drain(bytes.NewReader(data), time.Hour)
	require.ErrorIs(t, err, io.EOF)

	data[len(data)-1] ^= 1
	_, err = Drain(bytes.NewReader(data), time.Hour)
	require.ErrorContains(t, err, "block 2")
}
