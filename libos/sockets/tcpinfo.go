//go:build linux && (amd64 || arm64)

package sockets

import (
	"golang.org/x/sys/unix"

	"github.com/duet/duet/tcpip"
)

// linuxStates gives Linux's number for each state.
var linuxStates = [...]uint8{
	tcpip.Closed: unix.BPF_TCP_CLOSE, tcpip.SynSent: unix.BPF_TCP_SYN_SENT, tcpip.SynReceived: unix.BPF_TCP_SYN_RECV,
	tcpip.Established: unix.BPF_TCP_ESTABLISHED, tcpip.CloseWait: unix.BPF_TCP_CLOSE_WAIT, tcpip.LastAck: unix.BPF_TCP_LAST_ACK,
	tcpip.FinWait1: unix.BPF_TCP_FIN_WAIT1, tcpip.FinWait2: unix.BPF_TCP_FIN_WAIT2, tcpip.Closing: unix.BPF_TCP_CLOSING,
	tcpip.TimeWait: unix.BPF_TCP_CLOSE, // Linux keeps TIME-WAIT apart from the socket
}

func (s *socket) connInfo() (info tcpip.ConnInfo, state tcpip.State) {
	s.conn.Use(func(tcp *tcpip.Conn) { info, state = tcp.Info(), tcp.State() })
	return info, state
}

// tcpInfo is TCP_INFO. The fields that the stack does not keep are zero.
func (s *socket) tcpInfo() unix.TCPInfo {
	const defaultMSS = 536
	switch {
	case s.listener != nil:
		return unix.TCPInfo{State: unix.BPF_TCP_LISTEN, Snd_mss: defaultMSS}
	case s.conn == nil:
		return unix.TCPInfo{State: unix.BPF_TCP_CLOSE, Snd_mss: defaultMSS}
	}
	info, state := s.connInfo()
	mss := max(info.MSS, 1)
	return unix.TCPInfo{
		State: linuxStates[state], Snd_mss: uint32(info.MSS),
		Rto: uint32(info.Timeout.Microseconds()), Rtt: uint32(info.RTT.Microseconds()), Rttvar: uint32(info.RTTVariance.Microseconds()),
		Min_rtt: uint32(info.MinRTT.Microseconds()), Snd_cwnd: uint32(info.CongestionWindow / mss), Snd_wnd: uint32(info.PeerWindow),
		Unacked: uint32((info.InFlight + mss - 1) / mss), Notsent_bytes: uint32(max(info.Unacknowledged-info.InFlight, 0)),
		Total_retrans: uint32(info.Retransmits),
	}
}
