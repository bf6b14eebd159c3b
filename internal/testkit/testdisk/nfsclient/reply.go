package nfsclient

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Reply is read from front to back. Reading past its end fails the test.
type Reply struct {
	t    testing.TB
	Rest []byte
}

// Attr is an fattr3.
type Attr struct {
	Type, Mode, Links, UID, GID uint32
	Size, Used                  uint64
	Major, Minor                uint32
	FSID, FileID                uint64
	Atime, Mtime, Ctime         uint64 // seconds, then nanoseconds
}

// Before is a wcc_attr.
type Before struct{ Size, Mtime, Ctime uint64 }

func next[T any](r *Reply, v T) T {
	r.t.Helper()
	n, err := binary.Decode(r.Rest, binary.BigEndian, &v)
	require.NoError(r.t, err)
	r.Rest = r.Rest[n:]
	return v
}

func optional[T any](r *Reply) *T {
	if !r.Bool() {
		return nil
	}
	return new(next(r, *new(T)))
}

func (r *Reply) Int() int              { return int(next(r, uint32(0))) }
func (r *Reply) Uint64() uint64        { return next(r, uint64(0)) }
func (r *Reply) Bool() bool            { return r.Int() == 1 }
func (r *Reply) Attr() Attr            { return next(r, Attr{}) }
func (r *Reply) PostOp() *Attr         { return optional[Attr](r) }
func (r *Reply) WCC() (*Before, *Attr) { return optional[Before](r), r.PostOp() }
func (r *Reply) Text() string          { return string(r.Bytes()) }

func (r *Reply) Ints(count int) (values []int) {
	for range count {
		values = append(values, r.Int())
	}
	return values
}

// Bytes requires zeros for padding, where a server could leak an old buffer.
func (r *Reply) Bytes() []byte {
	r.t.Helper()
	n := r.Int()
	end := n + -n&3
	require.LessOrEqual(r.t, end, len(r.Rest))
	require.Equal(r.t, make([]byte, end-n), r.Rest[n:end])
	data := r.Rest[:n]
	r.Rest = r.Rest[end:]
	return data
}
