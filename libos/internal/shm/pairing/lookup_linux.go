package pairing

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// An owner is what the kernel says of a connected socket.
type owner struct{ uid, inode uint32 }

// A diagID is struct inet_diag_sockid.
type diagID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// A diagRequest is struct inet_diag_req_v2.
type diagRequest struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	ID                              diagID
}

// A diagAnswer is struct inet_diag_msg.
type diagAnswer struct {
	Family, State, Timer, Retransmits uint8
	ID                                diagID
	Expires, ReceiveQueue, SendQueue  uint32
	UID, Inode                        uint32
}

// lookUp asks for one socket (sock_diag(7)). Package netlink's own calls list them all, which takes long on a busy machine.
func lookUp(local, remote netip.AddrPort) (owner, error) {
	const loopbackIndex, noCookie = 1, ^uint32(0)
	query := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: diagID{Interface: loopbackIndex, Cookie: [2]uint32{noCookie, noCookie}}}
	if local.Addr().Is4() {
		query.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(query.ID.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(query.ID.RemotePort[:], remote.Port())
	copy(query.ID.Local[:], local.Addr().AsSlice())
	copy(query.ID.Remote[:], remote.Addr().AsSlice())
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, 0)
	body, _ := binary.Append(nil, binary.NativeEndian, query) // its size is fixed
	request.AddRawData(body)
	messages, err := request.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
	if err != nil || len(messages) != 1 {
		return owner{}, errors.Join(errNotLocal, err)
	}
	var answer diagAnswer
	// Without such a connection the kernel answers with a listener. A socket that is not accepted yet, or closed, has no inode.
	if _, err := binary.Decode(messages[0], binary.NativeEndian, &answer); err != nil || answer.ID.RemotePort != query.ID.RemotePort || answer.Inode == 0 {
		return owner{}, errNotLocal
	}
	return owner{answer.UID, answer.Inode}, nil
}
