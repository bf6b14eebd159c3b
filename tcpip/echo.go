package tcpip

import "net/netip"

// PathMTU returns the largest packet that the stack sends to another host in one piece.
func (s *Stack) PathMTU(remote netip.Addr) (int, error) {
	path, err := s.ip.Route(netip.Addr{}, remote)
	if err != nil {
		return 0, err
	}
	return path.HeaderLen() + s.ip.DatagramRoom(&path), nil
}

// SendEcho stages an ICMP echo request. The token fills its identifier and sequence number. The stack takes no notice
// of the reply, so the caller looks for that among the link's frames.
func (s *Stack) SendEcho(remote netip.Addr, token uint32, payload []byte) error {
	return s.ip.SendEcho(remote, token, payload)
}
