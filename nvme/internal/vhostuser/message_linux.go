package vhostuser

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

type request uint32

const (
	getFeatures         request = 1
	setFeatures         request = 2
	setOwner            request = 3
	setMemTable         request = 5
	setVringNum         request = 8
	setVringAddr        request = 9
	setVringBase        request = 10
	setVringKick        request = 12
	setVringCall        request = 13
	getProtocolFeatures request = 15
	setProtocolFeatures request = 16
	getQueueNum         request = 17
	setVringEnable      request = 18
	getConfig           request = 24
)

const (
	headerLen   = 12
	versionMask = 3
	version     = 1
	flagReply   = 1 << 2
)

var (
	le = binary.LittleEndian

	errProtocol = errors.New("the back end broke the protocol")
)

// words lays out a payload. Two 32-bit fields are one word, the first in its low half.
func words(values ...uint64) []byte {
	var b []byte
	for _, v := range values {
		b = le.AppendUint64(b, v)
	}
	return b
}

func pair(first, second int) uint64 { return uint64(first) | uint64(second)<<32 }

func encode(r request, payload []byte) []byte {
	b := words(pair(int(r), version))
	return append(le.AppendUint32(b, uint32(len(payload))), payload...)
}

// readReply returns the answer to r, which must have size bytes.
func readReply(from io.Reader, r request, size int) ([]byte, error) {
	var header [headerLen]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return nil, err
	}
	answered, flags, length := request(le.Uint32(header[:])), le.Uint32(header[4:]), le.Uint32(header[8:])
	if answered != r || flags&(versionMask|flagReply) != version|flagReply || length != uint32(size) {
		return nil, fmt.Errorf("%w: it answered request %d as %d, with flags %#x and %d bytes", errProtocol, r, answered, flags, length)
	}
	payload := make([]byte, size)
	_, err := io.ReadFull(from, payload)
	return payload, err
}
