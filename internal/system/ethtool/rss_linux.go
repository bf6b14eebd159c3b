package ethtool

import (
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The fields that a device may hash (RXH_IP_SRC and the rest).
const (
	HashAddrs = 1<<4 | 1<<5
	HashPorts = 1<<6 | 1<<7
)

// RSS is how a device spreads flows over its queues.
type RSS struct {
	// Toeplitz says that the hash is that one, of the fields as they are.
	Toeplitz    bool
	Key         []byte
	Indirection []uint32
	// TCP4 and TCP6 are the fields hashed, or zero if the driver does not say.
	TCP4, TCP6 uint64
}

// rxfh is struct ethtool_rxfh, which the table and then the key follow.
type rxfh struct {
	Cmd, Context, Entries, KeyLen uint32
	Function, InputTransform      uint8
	_                             [6]byte
}

// Spreading returns a device's RSS settings. The error matches
// [errors.ErrUnsupported] if its driver does not say.
func Spreading(device string) (RSS, error) {
	sizes := rxfh{Cmd: unix.ETHTOOL_GRSSH}
	if err := ioctl(device, unsafe.Pointer(&sizes)); err != nil {
		return RSS{}, err
	}
	request, _ := binary.Append(nil, binary.NativeEndian, rxfh{Cmd: unix.ETHTOOL_GRSSH, Entries: sizes.Entries, KeyLen: sizes.KeyLen})
	request = append(request, make([]byte, 4*sizes.Entries+sizes.KeyLen)...)
	if err := ioctl(device, unsafe.Pointer(&request[0])); err != nil {
		return RSS{}, err
	}
	rss := decodeRSS(request, int(sizes.Entries))
	rss.TCP4, rss.TCP6 = hashedFields(device, unix.TCP_V4_FLOW), hashedFields(device, unix.TCP_V6_FLOW)
	return rss, nil
}

func decodeRSS(answer []byte, entries int) RSS {
	const toeplitz = 1 // ETH_RSS_HASH_TOP
	var header rxfh
	n, _ := binary.Decode(answer, binary.NativeEndian, &header)
	rss := RSS{Toeplitz: header.Function == toeplitz && header.InputTransform == 0, Indirection: make([]uint32, entries), Key: answer[n+4*entries:]}
	_, _ = binary.Decode(answer[n:], binary.NativeEndian, rss.Indirection)
	return rss
}

func hashedFields(device string, flow uint32) uint64 {
	// The start of struct ethtool_rxnfc, which is all that this command uses.
	request := struct {
		cmd, flow uint32
		fields    uint64
	}{cmd: unix.ETHTOOL_GRXFH, flow: flow}
	if ioctl(device, unsafe.Pointer(&request)) != nil {
		return 0
	}
	return request.fields
}
