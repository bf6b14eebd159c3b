package xdp

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/nictest"
)

func mustHold(t *testing.T, d testnet.Device, o driver.Options) *holder {
	t.Helper()
	var h driver.Holder
	err := d.Namespace.Do(func() (err error) {
		h, err = Hold(d.Name, o)
		return err
	})
	if errors.Is(err, errors.ErrUnsupported) {
		testenv.Missing(t, err.Error())
	}
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, h.Close()) })
	return h.(*holder)
}

func mustResume(t *testing.T, h driver.Holder) *resumed {
	t.Helper()
	l, err := Resume(h.Handover())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l.(*resumed)
}

// abandon leaves the rings as a runner that is killed does.
func (l *resumed) abandon() { l.closeOnce.Do(l.release) }

func TestOnlyTheHolderDetachesTheProgram(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	h := mustHold(t, rig.Server, options)
	require.NoError(t, mustResume(t, h).Close())
	assert.True(t, hasProgram(t, rig.Server))
	mustResume(t, h)
	require.NoError(t, h.Close())
	assert.False(t, hasProgram(t, rig.Server))
}

func TestRunnerOutlivesItsHolder(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	h := mustHold(t, on(nativeHook, rig.Server), options)
	l, wire := mustResume(t, h), nictest.PacketWire(t, rig.Client)
	h.link.closeOnce.Do(func() { // as death would: with no detaching
		require.NoError(t, h.link.program.attachment.Close())
		h.link.program.tables.close()
		h.link.closeFilter()
		h.link.probe.Close()
		h.link.queues[0].close()
	})
	require.NoError(t, wire.Inject(streamFrame(1, 60)))
	until(t, "a frame", func() bool {
		n, err := l.queues[0].Receive(make([]nic.Frame, 1))
		require.NoError(t, err)
		return n == 1
	})
	require.NoError(t, l.Close())
	until(t, "the program to go", func() bool { return !hasProgram(t, rig.Server) })
}

func TestHoldRefusesMoreQueuesThanFitOneMessage(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{Queues: maxHeldQueues + 1})
	err := rig.Server.Namespace.Do(func() error {
		_, err := Hold(on(nativeHook, rig.Server).Name, options)
		return err
	})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.False(t, hasProgram(t, rig.Server))
}

func TestResumeKeepsTheMode(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	h := mustHold(t, on(genericHook, testrig.Bridge(t, rig.Server)), options)
	l := mustResume(t, h)
	assert.Equal(t, "generic XDP, copy mode", l.String())
	assert.Equal(t, h.link.info, l.Info())
	assert.Equal(t, h.link.queues[0].socket.layout, l.queues[0].socket.layout)
	assert.Equal(t, nic.ChecksumMaybeUnfinished, l.queues[0].checksum)
}

// These come with a digest that is right.
func TestResumeRefusesImpossibleState(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	fds := mustHold(t, on(nativeHook, rig.Server), options).Handover().Descriptors
	for _, c := range []struct {
		state
		descriptors []int
	}{
		{state{MTU: nic.MaxMTU + 1}, fds},
		{state{MTU: 1500, Checksum: 99}, fds},
		{state{MTU: 1500, Hook: 9}, fds},
		{state{MTU: 1500, Hook: tcHook}, fds},
		{state{MTU: 1500}, nil},
		{state{MTU: 1500}, fds[:queuesAt+1]},
		{state{MTU: 1500}, append(fds[:queuesAt:queuesAt], fds[queuesAt+1], fds[queuesAt])},
		{state{MTU: 1500, VLAN: 4095}, fds},
	} {
		h, err := handover.Pack(format, c.state, c.descriptors)
		require.NoError(t, err)
		nictest.RequireRefusal(t, unix.EINVAL, "damaged", func() (nic.Link, error) { return Resume(h) })
	}
}
