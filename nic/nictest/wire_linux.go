package nictest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
)

// captureBuffer bounds the frames that wait for Capture, in bytes of kernel memory.
const captureBuffer = 64 << 20

// PacketWire makes a wire of an AF_PACKET socket on the kernel's side of a
// link: the peer of a veth, or a TAP device. It lasts until the test ends.
func PacketWire(t testing.TB, device testnet.Device) Wire {
	t.Helper()
	require.NoError(t, device.AwaitCarrier())
	attrs, err := device.Attrs()
	require.NoError(t, err)
	fd := testrig.In(t, device.Namespace, func() (int, error) {
		return unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	})
	t.Cleanup(func() { _ = unix.Close(fd) })
	require.NoError(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, captureBuffer))
	require.NoError(t, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	require.NoError(t, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1))
	everyProtocol := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	require.NoError(t, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: attrs.Index}))
	return &packetWire{fd: fd}
}

type packetWire struct {
	fd      int
	buffer  [nic.MaxSuperFrame + tagLen]byte
	control [64]byte
}

func (w *packetWire) Inject(frame []byte) error {
	_, err := unix.Write(w.fd, frame)
	return unlessPassing("write", err)
}

func (w *packetWire) Capture() ([]byte, error) {
	n, _, _, _, err := unix.Recvmsg(w.fd, w.buffer[:], w.control[:], 0)
	if err != nil {
		return nil, unlessPassing("read", err)
	}
	// The kernel takes a tag out of the frame, and reports it beside.
	var beside unix.TpacketAuxdata
	if _, err := binary.Decode(w.control[unix.CmsgLen(0):], binary.NativeEndian, &beside); err != nil {
		return nil, err
	}
	if beside.Status&unix.TP_STATUS_VLAN_VALID != 0 {
		return withTag(w.buffer[:n], beside.Vlan_tci), nil
	}
	return bytes.Clone(w.buffer[:n]), nil
}

// unlessPassing drops the errors of a queue that is empty, full or down.
func unlessPassing(call string, err error) error {
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.ENOBUFS) || errors.Is(err, unix.ENETDOWN) {
		return nil
	}
	return os.NewSyscallError(call, err)
}
