package tcp

import "fmt"

// A fatalStatus is the reason in a termination request (FES).
type fatalStatus uint16

const (
	fatalField fatalStatus = iota + 1
	fatalSequence
	fatalHeaderDigest
	fatalRange
	fatalLimit
	fatalUnsupported
)

var fatalNames = map[fatalStatus]string{
	fatalField:        "invalid PDU header field",
	fatalSequence:     "PDU sequence error",
	fatalHeaderDigest: "header digest error",
	fatalRange:        "data transfer out of range",
	fatalLimit:        "data transfer limit exceeded",
	fatalUnsupported:  "unsupported parameter",
}

// A violation is a PDU that the target must not send.
type violation struct {
	status fatalStatus
	// info is FEI: the offset of the wrong field, or the wrong digest.
	info uint32
	what string
}

func violated(status fatalStatus, info uint32, what string, args ...any) error {
	return &violation{status, info, fmt.Sprintf(what, args...)}
}

func (v *violation) Error() string {
	return "the target broke the NVMe/TCP protocol: it sent " + v.what
}

// termination is the H2CTermReq that tells the target, and quotes its header. It never has digests.
func (v *violation) termination(quote []byte) []byte {
	b := make([]byte, headerLen, maxTermLen)
	b = append(b, quote...)
	b[atType], b[atHeaderLen] = byte(pduHostTerm), headerLen
	le.PutUint32(b[atLength:], uint32(len(b)))
	le.PutUint16(b[atFatalStatus:], uint16(v.status))
	le.PutUint32(b[atFatalInfo:], v.info)
	return b
}

// terminated reads the header of a C2HTermReq.
func terminated(header []byte) error {
	status := fatalStatus(le.Uint16(header[atFatalStatus:]))
	name, ok := fatalNames[status]
	if !ok {
		name = fmt.Sprintf("status %#x", uint16(status))
	}
	return fmt.Errorf("the target terminated the connection: %s (information %#x); see its log", name, le.Uint32(header[atFatalInfo:]))
}
