package pairing

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/unixmsg"
)

const size = 8192

func prepare(t *testing.T, c net.Conn) (e *End) {
	t.Cleanup(func() { _ = c.Close() })
	raw, err := c.(*net.TCPConn).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { e, err = Prepare(int(fd), size) }))
	require.NoError(t, err)
	return e
}

func connect(t *testing.T, host string) (client, server *End) {
	ln, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	require.NoError(t, err)
	defer ln.Close()
	c, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	s, err := ln.Accept()
	require.NoError(t, err)
	return prepare(t, c), prepare(t, s)
}

type result struct {
	memory int
	err    error
}

func meet(ctx context.Context, e *End) <-chan result {
	done := make(chan result, 1)
	go func() {
		memory, err := e.Meet(ctx)
		done <- result{memory, err}
	}()
	return done
}

func TestTheEndsGetTheSameMemory(t *testing.T) {
	hosts := []string{"127.0.0.1", "127.0.1.1"}
	if nettest.SupportsIPv6() {
		hosts = append(hosts, "::1")
	}
	for _, host := range hosts {
		client, server := connect(t, host)
		first, second := meet(t.Context(), client), meet(t.Context(), server)
		a, b := <-first, <-second
		require.NoError(t, a.err)
		require.NoError(t, b.err)
		_, err := unix.Pwrite(a.memory, []byte(host), 0)
		require.NoError(t, err)
		got := make([]byte, len(host))
		_, err = unix.Pread(b.memory, got, 0)
		require.NoError(t, err)
		assert.Equal(t, host, string(got))
		require.ErrorIs(t, unix.Ftruncate(b.memory, 0), unix.EPERM)
		unixmsg.CloseAll([]int{a.memory, b.memory})
	}
}

func TestAnEndWithoutAPeerGivesUp(t *testing.T) {
	client, _ := connect(t, "127.0.0.1")
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	assert.Error(t, (<-meet(ctx, client)).err)
}

func TestAProofMustNameTheFarSocketAndItsOwnMailbox(t *testing.T) {
	for name, forge := range map[string]func(far, other *End) (proof, mailbox int){
		"another connection's": func(_, other *End) (int, int) { return other.proof, other.mailbox },
		"a replayed one":       func(far, other *End) (int, int) { return far.proof, other.mailbox },
		"no epoll set":         func(far, _ *End) (int, int) { return far.inbox, far.mailbox },
	} {
		client, server := connect(t, "127.0.0.1")
		other, _ := connect(t, "127.0.0.1")
		ln, err := net.ListenUnix("unixpacket", client.meetingPlace())
		require.NoError(t, err)
		done := meet(t.Context(), client)
		c, err := ln.AcceptUnix()
		require.NoError(t, err)
		proof, mailbox := forge(server, other)
		require.NoError(t, newChannel(t.Context(), c).Send(struct{}{}, proof, mailbox))
		require.ErrorIs(t, (<-done).err, errBadProof, name)
		require.NoError(t, ln.Close())
	}
}

func FuzzParseEpollInfo(f *testing.F) {
	const info = "pos:\t0\nflags:\t02\ntfd:        5 events:       18 data:       2a0000002a  pos:0 ino:61af sdev:9\n"
	member, data, ok := parseEpollInfo(info)
	require.True(f, ok)
	require.Equal(f, identity{device: 9, inode: 0x61af}, member)
	require.EqualValues(f, 0x2a0000002a, data)
	f.Add(info)
	f.Fuzz(func(t *testing.T, info string) {
		if _, _, ok := parseEpollInfo(info); ok {
			assert.Contains(t, info, "ino:")
		}
	})
}
