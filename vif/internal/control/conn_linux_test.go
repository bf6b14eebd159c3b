package control

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/wire"
)

func listen(t testing.TB, dir string) *net.UnixListener {
	l, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: filepath.Join(dir, SocketName)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func connect(t testing.TB) (*Client, *unixmsg.Conn[Reply, Request]) {
	dir := t.TempDir()
	l := listen(t, dir)
	client, err := Dial(dir, "")
	require.NoError(t, err)
	server, err := l.AcceptUnix()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, unixmsg.DiscardingDescriptors[Reply, Request](server)
}

func TestDescriptorsGoOnlyToTheApplication(t *testing.T) {
	client, keeper := connect(t)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()

	require.NoError(t, keeper.Send(Reply{Error: Refuse(syscall.EADDRINUSE, "port %d", 80)}, int(writer.Fd())))
	reply, descriptors, err := client.Receive()
	require.NoError(t, err)
	assert.ErrorIs(t, reply.Error, syscall.EADDRINUSE)
	require.Len(t, descriptors, 1)
	_, err = syscall.Write(descriptors[0], []byte("through"))
	require.NoError(t, err)

	require.NoError(t, client.Send(Request{}, descriptors...))
	_, refused, err := keeper.Receive()
	assert.ErrorContains(t, err, "refused")
	assert.Empty(t, refused)

	// The pipe ends only if no copy is left open.
	unixmsg.CloseAll(descriptors)
	require.NoError(t, writer.Close())
	text, err := io.ReadAll(reader)
	require.NoError(t, err)
	assert.Equal(t, "through", string(text))
}

func TestMessageSizes(t *testing.T) {
	client, keeper := connect(t)
	largest := Request{Op: OpAttach, Attach: &Attach{Name: strings.Repeat("<", MaxNameLen)}}
	for range MaxPorts {
		largest.Attach.Claims = append(largest.Attach.Claims, Claim{Port{wire.ProtoUDP, 65535}, true})
		largest.Attach.Blocks = append(largest.Attach.Blocks, 65535)
	}
	require.NoError(t, client.Send(largest))
	got, _, err := keeper.Receive()
	require.NoError(t, err)
	assert.Equal(t, largest, got)

	require.NoError(t, client.Send(Request{Name: strings.Repeat("x", unixmsg.MaxMessage)}))
	_, _, err = keeper.Receive()
	assert.ErrorContains(t, err, "longer than")

	require.NoError(t, client.Close())
	_, _, err = keeper.Receive()
	assert.ErrorIs(t, err, io.EOF)
}

func TestDialSaysWhatToDo(t *testing.T) {
	dir := t.TempDir()
	_, err := Dial(dir, "")
	assert.ErrorIs(t, err, syscall.ENOENT)
	assert.ErrorContains(t, err, "start `duet netd` first")

	l := listen(t, dir)
	l.SetUnlinkOnClose(false)
	require.NoError(t, l.Close())
	_, err = Dial(dir, "")
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.ErrorContains(t, err, "netd is not running")

	_, err = Dial(filepath.Join(dir, strings.Repeat("x", 100)), "")
	assert.ErrorContains(t, err, "under 97 bytes")
}

func TestPeerOf(t *testing.T) {
	_, keeper := connect(t)
	peer, err := peercred.Of(keeper.UnixConn)
	require.NoError(t, err)
	assert.Equal(t, peercred.Peer{PID: os.Getpid(), UID: os.Geteuid(), GID: os.Getegid()}, peer)
}

func TestWhoMayRunNetd(t *testing.T) {
	other := peercred.Peer{UID: 54321}
	assert.NoError(t, mayServe(peercred.Peer{UID: 0}, ""))
	assert.NoError(t, mayServe(peercred.Peer{UID: os.Geteuid()}, ""))
	assert.NoError(t, mayServe(other, " 54321 "))
	assert.ErrorIs(t, mayServe(other, ""), syscall.EPERM)
	assert.ErrorIs(t, mayServe(other, "root"), syscall.EPERM)
	assert.ErrorContains(t, mayServe(other, "no such user"), "give an existing name")
}

func FuzzRequests(f *testing.F) {
	for _, seed := range []string{
		`{"version":1,"op":"attach","attach":{"addrs":["198.18.0.2"],"claims":[{"proto":6,"port":80}],"blocks":[1]}}`,
		`{"op":"bind","port":{"port":65536}}`, `{"load":1e999}`, `null`, `[`,
	} {
		f.Add([]byte(seed))
	}
	client, keeper := connect(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		_, err := client.Write(append([]byte(" "), data[:min(len(data), unixmsg.MaxMessage/8)]...))
		require.NoError(t, err)
		request, _, err := keeper.Receive()
		if err != nil {
			return
		}
		require.True(t, json.Valid(data[:min(len(data), unixmsg.MaxMessage/8)]))
		require.NoError(t, client.Send(request))
		again, _, err := keeper.Receive()
		require.NoError(t, err)
		require.Equal(t, request, again)
	})
}
