package relay

import (
	"golang.org/x/sys/unix"

	"github.com/duet/duet/tcpip"
)

// The states of TCP_INFO have the same numbers as BPF's, for which package unix has names.
var kernelStates = map[uint8]tcpip.State{
	unix.BPF_TCP_ESTABLISHED: tcpip.Established,
	unix.BPF_TCP_FIN_WAIT1:   tcpip.FinWait1,
	unix.BPF_TCP_FIN_WAIT2:   tcpip.FinWait2,
	unix.BPF_TCP_CLOSE:       tcpip.Closed,
	unix.BPF_TCP_CLOSE_WAIT:  tcpip.CloseWait,
	unix.BPF_TCP_LAST_ACK:    tcpip.LastAck,
	unix.BPF_TCP_CLOSING:     tcpip.Closing,
}

func readSocketState(fd int) (s socketState) {
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return s
	}
	if info.State == unix.BPF_TCP_LISTEN { // these fields then hold the accept queue's length and its bound
		return socketState{receiveQueue: int(info.Unacked), sendQueue: int(info.Sacked)}
	}
	if state, known := kernelStates[info.State]; known {
		s.state = state.String()
	}
	unread, _ := unix.IoctlGetUint32(fd, unix.SIOCINQ)
	unacknowledged, _ := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	s.receiveQueue, s.sendQueue = int(unread), int(unacknowledged)
	return s
}
