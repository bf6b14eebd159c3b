// Package nfs removes a file from an NFSv3 export. libnfs's tools can neither
// do that nor overwrite one, and round after round of new files would fill a disk.
package nfs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// A procedure is a program, its version and a number (RFC 1813).
type procedure [3]uint32

var (
	mount  = procedure{100005, 3, 1}
	remove = procedure{100003, 3, 12}
)

const (
	lastFragment = 1 << 31
	maxReply     = 4096
)

var errMalformed = errors.New("the reply is malformed")

// Remove removes a name from the top of an export, as root. The connections lead to its MOUNT and NFS services.
func Remove(mountd, nfsd io.ReadWriter, export, name string) error {
	result, err := call(mountd, mount, opaque(nil, []byte(export)))
	if err != nil {
		return fmt.Errorf("mount %s: %w", export, err)
	}
	handle, _, err := cutOpaque(result)
	if err == nil {
		_, err = call(nfsd, remove, opaque(opaque(nil, handle), []byte(name)))
	}
	if err != nil {
		return fmt.Errorf("remove %s: %w", name, err)
	}
	return nil
}

// call returns what follows the result's status (RFC 5531).
func call(server io.ReadWriter, p procedure, arguments []byte) ([]byte, error) {
	const xid, rpcVersion, authSys = 1, 2, 1
	root := words(nil, 0, 0, 0, 0, 0) // stamp, no host name, user, group, no more groups
	message := opaque(words(nil, xid, 0, rpcVersion, p[0], p[1], p[2], authSys), root)
	message = append(words(message, 0, 0), arguments...)
	if _, err := server.Write(append(words(nil, lastFragment|uint32(len(message))), message...)); err != nil {
		return nil, err
	}
	var mark uint32
	if err := binary.Read(server, binary.BigEndian, &mark); err != nil {
		return nil, err
	}
	// A reply this small comes in one fragment.
	if mark ^= lastFragment; mark < 16 || mark > maxReply {
		return nil, errMalformed
	}
	reply := make([]byte, mark)
	if _, err := io.ReadFull(server, reply); err != nil {
		return nil, err
	}
	if binary.BigEndian.Uint32(reply[8:]) != 0 {
		return nil, errors.New("the call was denied")
	}
	_, reply, err := cutOpaque(reply[16:]) // the verifier
	if err != nil || len(reply) < 8 {
		return nil, errMalformed
	}
	if accepted, status := binary.BigEndian.Uint32(reply), binary.BigEndian.Uint32(reply[4:]); accepted != 0 || status != 0 {
		return nil, fmt.Errorf("RPC status %d, NFS status %d", accepted, status)
	}
	return reply[8:], nil
}

func words(b []byte, values ...uint32) []byte {
	for _, v := range values {
		b = binary.BigEndian.AppendUint32(b, v)
	}
	return b
}

func opaque(b, data []byte) []byte {
	return append(append(words(b, uint32(len(data))), data...), make([]byte, -len(data)&3)...)
}

func cutOpaque(b []byte) (data, rest []byte, err error) {
	if len(b) < 4 {
		return nil, nil, errMalformed
	}
	n := int64(binary.BigEndian.Uint32(b))
	end := 4 + n + -n&3
	if end > int64(len(b)) {
		return nil, nil, errMalformed
	}
	return b[4 : 4+n], b[end:], nil
}
