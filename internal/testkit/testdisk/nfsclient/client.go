package nfsclient

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Programs.
const (
	Portmap = 100000
	NFS     = 100003
	Mount   = 100005
)

// Procedures of NFS.
const (
	Null = iota
	Getattr
	Setattr
	Lookup
	Access
	Readlink
	Read
	Write
	Create
	Mkdir
	Symlink
	Mknod
	Remove
	Rmdir
	Rename
	Link
	Readdir
	Readdirplus
	Fsstat
	Fsinfo
	Pathconf
	Commit
)

// Args are encoded by their types: int as 32 bits, uint64, bool, string, []byte, and Args again.
type Args []any

// Encode returns the XDR.
func (args Args) Encode() (b []byte) {
	for _, arg := range args {
		switch v := arg.(type) {
		case int:
			b = binary.BigEndian.AppendUint32(b, uint32(v))
		case uint64:
			b = binary.BigEndian.AppendUint64(b, v)
		case bool:
			b = append(b, 0, 0, 0, map[bool]byte{true: 1}[v])
		case string:
			b = append(b, Args{[]byte(v)}.Encode()...)
		case []byte:
			b = append(binary.BigEndian.AppendUint32(b, uint32(len(v))), v...)
			b = append(b, make([]byte, -len(v)&3)...)
		case Args:
			b = append(b, v.Encode()...)
		default:
			panic(fmt.Sprintf("no encoding for %T", arg))
		}
	}
	return b
}

// Mode is an sattr3 that sets only the mode.
func Mode(mode int) Args { return Args{true, mode, false, false, false, 0, 0} }

// A Client calls as a user, with the group of the same number.
type Client struct {
	T    testing.TB
	Conn net.Conn
	UID  int
	XID  int // of the last call
}

// Record returns the next call, without its mark.
func (c *Client) Record(program, version, procedure int, args ...any) []byte {
	c.XID++
	credentials := Args{0, "test", c.UID, c.UID, 0}.Encode()
	return Args{c.XID, 0, 2, program, version, procedure, 1, credentials, 0, 0, Args(args)}.Encode()
}

// Send sends a record in one fragment.
func (c *Client) Send(record []byte) {
	c.T.Helper()
	require.NoError(c.T, c.Conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err := c.Conn.Write(append(binary.BigEndian.AppendUint32(nil, 1<<31|uint32(len(record))), record...))
	require.NoError(c.T, err)
}

// Receive returns the next reply, from its XID on.
func (c *Client) Receive() *Reply {
	c.T.Helper()
	var mark uint32
	require.NoError(c.T, binary.Read(c.Conn, binary.BigEndian, &mark))
	r := &Reply{t: c.T, Rest: make([]byte, mark^1<<31)}
	_, err := io.ReadFull(c.Conn, r.Rest)
	require.NoError(c.T, err)
	return r
}

// Call requires that the call is accepted, and returns its results.
func (c *Client) Call(program, version, procedure int, args ...any) *Reply {
	c.T.Helper()
	c.Send(c.Record(program, version, procedure, args...))
	r := c.Receive()
	require.Equal(c.T, []int{c.XID, 1, 0, 0, 0, 0}, r.Ints(6))
	return r
}

// Status returns that of an NFS call.
func (c *Client) Status(procedure int, args ...any) int {
	c.T.Helper()
	return c.Call(NFS, 3, procedure, args...).Int()
}

// OK requires that an NFS call succeeds, and returns what follows the status.
func (c *Client) OK(procedure int, args ...any) *Reply {
	c.T.Helper()
	r := c.Call(NFS, 3, procedure, args...)
	require.Zero(c.T, r.Int(), "the status of procedure %d", procedure)
	return r
}

// Root mounts the volume.
func (c *Client) Root() []byte {
	c.T.Helper()
	r := c.Call(Mount, 3, 1, "/")
	require.Zero(c.T, r.Int())
	return r.Bytes()
}

// Make calls Create, Mkdir, Symlink or Mknod, and returns the new handle.
func (c *Client) Make(procedure int, args ...any) []byte {
	c.T.Helper()
	r := c.OK(procedure, args...)
	require.True(c.T, r.Bool())
	return r.Bytes()
}

// Write returns the verifier.
func (c *Client) Write(file []byte, offset uint64, stable int, data []byte) uint64 {
	c.T.Helper()
	r := c.OK(Write, file, offset, len(data), stable, data)
	r.WCC()
	require.Equal(c.T, []int{len(data), stable}, r.Ints(2))
	return r.Uint64()
}

// Commit returns the verifier.
func (c *Client) Commit(file []byte) uint64 {
	c.T.Helper()
	r := c.OK(Commit, file, uint64(0), 0)
	r.WCC()
	return r.Uint64()
}

// Read returns the data, and whether the file ends there.
func (c *Client) Read(file []byte, offset uint64, count int) (data []byte, eof bool) {
	c.T.Helper()
	r := c.OK(Read, file, offset, count)
	r.PostOp()
	count, eof, data = r.Int(), r.Bool(), r.Bytes()
	require.Len(c.T, data, count)
	require.Empty(c.T, r.Rest)
	return data, eof
}
