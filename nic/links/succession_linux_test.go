package links

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/peercred"
	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic/driver"
)

func TestProofHoldsOnlyForItsVerifier(t *testing.T) {
	testenv.NeedRoot(t)
	proofs := provePrivilege("@one")
	defer unixmsg.CloseAll(proofs)
	require.Len(t, proofs, 1)
	otherUser, rights := credentials{Peer: peercred.Peer{UID: testrig.Nobody}}, accessRights{privileged: true}
	assert.True(t, rights.admit(otherUser, proofs, "@one"))
	assert.False(t, rights.admit(otherUser, proofs, "@another"))
	assert.False(t, rights.admit(credentials{}, nil, "@one"), "the same user without the capability")
	require.NoError(t, unix.SetsockoptInt(proofs[0], unix.SOL_SOCKET, unix.SO_DEBUG, 0))
	assert.False(t, rights.admit(otherUser, proofs, "@one"), "anyone can choose the name")
}

func TestOwnerAndGroupOfATAPDeviceAreAdmitted(t *testing.T) {
	member := credentials{Peer: peercred.Peer{UID: 70001, GID: 70002}, groups: []uint32{70003}}
	for rights, want := range map[accessRights]bool{
		{}: false, {owner: 70001}: true, {owner: 5}: false, {group: 70002}: true, {group: 70003}: true, {owner: 70001, group: 5}: false,
	} {
		assert.Equal(t, want, rights.admit(member, nil, "@one"), "%+v", rights)
	}
}

func TestStreamsOfAFinisherWithoutRightsAreNotTaken(t *testing.T) {
	ns, name := testrig.Namespace(t), Name{"xdp", "eth9"}
	mock := testrig.In(t, ns, func() (*net.UnixListener, error) {
		// The raw call changes only this thread, and a listener keeps the user that it was made by.
		const keep = ^uintptr(0)
		_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, keep, testrig.Nobody, keep)
		defer func() { _, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, keep, 0, keep) }()
		return net.ListenUnix(socketKind, &net.UnixAddr{Name: name.socketPrefix() + "mock"})
	})
	defer mock.Close()
	go func() {
		for conn, err := mock.AcceptUnix(); err == nil; conn, err = mock.AcceptUnix() {
			_ = unixmsg.DiscardingDescriptors[greeting, Request](conn).Send(greeting{Ended: true})
			_ = unixmsg.DiscardingDescriptors[answer, Request](conn).Send(answer{InUse: true, StreamsLen: 1}, 0)
			defer conn.Close()
		}
	}()
	require.NoError(t, ns.Do(func() error {
		assert.Len(t, name.finisherSockets(), 1)
		assert.Equal(t, &Inheritance{link: name}, name.Inherit(driver.Options{}))
		assert.False(t, name.Finishing())
		return nil
	}))
}

// slowProgram is being torn down until it is closed.
type slowProgram chan struct{}

func (p slowProgram) Ended() <-chan struct{} { return p }
func (p slowProgram) Ending() bool           { return true }

func TestSuccessorWaitsForAProgramThatIsBeingTornDown(t *testing.T) {
	ns, name, program := testrig.Namespace(t), Name{"tap", "duet9"}, make(slowProgram)
	l := testrig.In(t, ns, func() (*Listener, error) { return name.Listen(driver.Options{}, program) })
	defer l.socket.Close()
	time.AfterFunc(3*signalGrace, func() { close(program) })
	streams, taken := Streams{Descriptors: []int{0}, Addrs: []netip.Prefix{netip.MustParsePrefix("198.18.0.2/24")}}, make(chan bool)
	go func() {
		for range 2 {
			s := <-l.Successors
			committed := s.Inherits() && s.Offer(streams, driver.Handover{})
			_ = s.conn.Close()
			taken <- committed
		}
	}()
	for _, commit := range []bool{false, true} {
		heir := testrig.In(t, ns, func() (*Inheritance, error) { return name.Inherit(driver.Options{}), nil })
		assert.Len(t, heir.Descriptors, 1)
		assert.Equal(t, streams.Addrs, heir.Addrs)
		if commit {
			heir.Commit()
		}
		heir.Close()
		assert.Equal(t, commit, <-taken)
	}
}

// offerOnce is a finisher whose program has ended. The channel gets whether a successor took its streams.
func offerOnce(t *testing.T, ns *testnet.Namespace, name Name) <-chan bool {
	t.Helper()
	ended, taken := make(slowProgram), make(chan bool, 1)
	close(ended)
	l := testrig.In(t, ns, func() (*Listener, error) { return name.Listen(driver.Options{}, ended) })
	t.Cleanup(func() { _ = l.socket.Close() })
	go func() {
		select {
		case s := <-l.Successors:
			taken <- s.Inherits() && s.Offer(Streams{Descriptors: []int{0}}, driver.Handover{})
			_ = s.conn.Close()
		case <-t.Context().Done():
		}
	}()
	return taken
}

// startInherit runs a successor that commits to what it is offered. The channel gets its number of descriptors.
func startInherit(t *testing.T, ns *testnet.Namespace, name Name) <-chan int {
	inherited := make(chan int, 1)
	go func() {
		assert.NoError(t, ns.Do(func() error {
			heir := name.Inherit(driver.Options{})
			defer heir.Close()
			heir.Commit()
			inherited <- len(heir.Descriptors)
			return nil
		}))
	}()
	return inherited
}

func listenAsMock(t *testing.T, ns *testnet.Namespace, name Name) *net.UnixListener {
	t.Helper()
	mock := testrig.In(t, ns, func() (*net.UnixListener, error) {
		return net.ListenUnix(socketKind, &net.UnixAddr{Name: name.socketPrefix() + randomPart()})
	})
	t.Cleanup(func() { _ = mock.Close() })
	return mock
}

// takeRequest greets a successor and reads its request.
func takeRequest(t *testing.T, conn *net.UnixConn) *unixmsg.Conn[answer, Request] {
	t.Helper()
	own := provePrivilege(conn.RemoteAddr().String())
	defer unixmsg.CloseAll(own)
	require.NoError(t, unixmsg.DiscardingDescriptors[greeting, Request](conn).Send(greeting{Ended: true}, own...))
	asked := unixmsg.AcceptingDescriptors[answer, Request](conn)
	_, proofs, err := asked.Receive()
	require.NoError(t, err)
	unixmsg.CloseAll(proofs)
	return asked
}

func TestSuccessorFollowsTheLinkWhenAListedFinisherExits(t *testing.T) {
	for moment, greets := range map[string]bool{"before its greeting": false, "before its answer": true} {
		t.Run(moment, func(t *testing.T) {
			ns, name := testrig.Namespace(t), Name{"tap", "duet9"}
			old := listenAsMock(t, ns, name)
			inherited := startInherit(t, ns, name)
			conn, err := old.AcceptUnix()
			require.NoError(t, err)
			if greets {
				takeRequest(t, conn)
			}
			taken := offerOnce(t, ns, name)
			require.NoError(t, errors.Join(old.Close(), conn.Close()))
			require.Equal(t, 1, <-inherited)
			assert.True(t, <-taken)
		})
	}
}

func TestSuccessorWaitsWhileTheLinkIsSlowToPass(t *testing.T) {
	t.Parallel()
	ns, name := testrig.Namespace(t), Name{"tap", "duet9"}
	old := listenAsMock(t, ns, name)
	inherited := startInherit(t, ns, name)
	require.NoError(t, old.SetDeadline(time.Now().Add(1500*time.Millisecond)))
	for conn, err := old.AcceptUnix(); err == nil; conn, err = old.AcceptUnix() {
		require.NoError(t, takeRequest(t, conn).Send(answer{InUse: true, Passing: true}))
		require.NoError(t, conn.Close())
	}
	taken := offerOnce(t, ns, name)
	require.NoError(t, old.Close())
	require.Equal(t, 1, <-inherited)
	assert.True(t, <-taken)
}

func TestHeirEvictsNoFinisherThatItHasMissed(t *testing.T) {
	ns, name := testrig.Namespace(t), Name{"xdp", "eth9"}
	heir := testrig.In(t, ns, func() (*Inheritance, error) { return name.Inherit(driver.Options{}), nil })
	defer heir.Close()
	taken := offerOnce(t, ns, name)
	require.NoError(t, ns.Do(func() error {
		_, openErr := heir.Open(driver.Options{})
		_, holdErr := heir.Hold(driver.Options{})
		assert.Error(t, openErr, "there is no such interface")
		assert.Error(t, holdErr)
		return nil
	}))
	require.Equal(t, 1, <-startInherit(t, ns, name))
	assert.True(t, <-taken)
}

func TestPacketSocketsWithOtherAddressesCoexist(t *testing.T) {
	packet, xdp := Name{"dpdk", "net_af_packet0,iface=eth1"}, Name{"xdp", "eth1"}
	one, another := []netip.Addr{netip.MustParseAddr("198.18.0.2")}, []netip.Addr{netip.MustParseAddr("198.18.0.3")}
	assert.Equal(t, xdp.socketPrefix(), packet.socketPrefix())
	l := &Listener{link: packet, options: driver.Options{Addrs: one}}
	assert.True(t, l.coexistsWith(Request{Link: packet, Addrs: another}))
	assert.False(t, l.coexistsWith(Request{Link: xdp, Addrs: one}))
	l.link = xdp
	assert.False(t, l.coexistsWith(Request{Link: xdp, Addrs: another}))
}
