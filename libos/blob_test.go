package libos_test

import (
	"errors"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos"
	"github.com/duet/duet/libos/internal/engine"
	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/tcpip"
)

func TestBlobsArriveInOrderAsTheyWereMade(t *testing.T) {
	tp.Each(t, func(t *testing.T, p tp.Pair) {
		client, server := p.Connect(t)
		source := tp.Noise(2 << 20)
		want := slices.Concat([]byte("head"), source, source[100:9000], []byte("head"))
		blob := libos.NewBlob(source)
		clear(source)
		written := tp.Go(func() error {
			_, first := io.WriteString(server, "head")
			_, second := blob.WriteTo(server)
			_, third := blob.Slice(100, 9000).WriteTo(server)
			_, last := libos.NewBlob([]byte("head")).WriteTo(server)
			return errors.Join(first, second, third, last, server.Close())
		})
		tp.ExpectToEOF(t, client, want)
		require.NoError(t, tp.Await(t, written))
	})
}

func TestASliceOfABlobEndsWhereItSays(t *testing.T) {
	part := libos.NewBlob([]byte("abcdef")).Slice(1, 3)
	got := make([]byte, 4)
	n, err := part.ReadAt(got, 0)
	assert.ErrorIs(t, err, io.EOF)
	assert.Equal(t, "bc", string(got[:n]))
	assert.Panics(t, func() { part.Slice(0, 3) })
}

// A blobWrapper counts the bytes that pass it as blobs.
type blobWrapper struct {
	net.Conn
	passed int
}

func (w *blobWrapper) WriteBlob(b libos.Blob) (int, error) {
	n, err := b.WriteTo(w.Conn)
	w.passed += int(n)
	return int(n), err
}

// A blobOnlyConn takes blobs as a stack's connection does, and nothing else.
type blobOnlyConn struct{ net.Conn }

func (blobOnlyConn) Write([]byte) (int, error)           { return 0, errors.New("it was copied") }
func (blobOnlyConn) WriteBlob(b tcpip.Blob) (int, error) { return b.Len(), nil }

var _ interface{ WriteBlob(tcpip.Blob) (int, error) } = (*engine.Conn)(nil)

func TestAWrapperCanPassABlobOnUncopied(t *testing.T) {
	wrapper := &blobWrapper{Conn: blobOnlyConn{}}
	n, err := libos.NewBlob([]byte("abcdef")).WriteTo(wrapper)
	require.NoError(t, err)
	assert.EqualValues(t, 6, n)
	assert.Equal(t, 6, wrapper.passed)
}
