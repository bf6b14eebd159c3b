package standby

import (
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/finisher/launch"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
)

func socketPair(t *testing.T) (conns [2]*net.UnixConn) {
	t.Helper()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	for i, end := range ends {
		conns[i], err = launch.ConnOf(end)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conns[i].Close() })
	}
	return conns
}

func TestNoDescriptorIsSentUntilTheFinisherListens(t *testing.T) {
	conns := socketPair(t)
	f, instructed := New(links.Name{Kind: "tap", Device: "duet9"}, driver.Options{}, []int{0}, nil), make(chan error, 1)
	go func() { instructed <- f.instruct(&child{Conn: unixmsg.DiscardingDescriptors[order, report](conns[0])}) }()
	program := unixmsg.AcceptingDescriptors[report, order](conns[1])
	require.NoError(t, program.Send(report{Protocol: protocol, Format: links.StreamFormat}))
	first, descriptors, err := program.Receive()
	require.NoError(t, err)
	assert.Equal(t, f.name, first.Link.Name)
	assert.Empty(t, descriptors)

	require.NoError(t, program.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	_, _, err = program.Receive()
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, program.Send(report{Error: "cannot listen"}))
	assert.EqualError(t, <-instructed, "cannot listen")
}
