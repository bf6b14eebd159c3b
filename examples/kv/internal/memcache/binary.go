package memcache

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/store"
)

const (
	requestMagic  = 0x80
	responseMagic = 0x81
	headerSize    = 24
)

type opcode uint8

type status uint16

const (
	statusOK         status = 0x00
	statusNotFound   status = 0x01
	statusExists     status = 0x02
	statusTooLarge   status = 0x03
	statusInvalid    status = 0x04
	statusNotStored  status = 0x05
	statusNotNumeric status = 0x06
	statusAuthFailed status = 0x20
	statusUnknown    status = 0x81
	statusNoMemory   status = 0x82
	statusInternal   status = 0x84
)

var statusText = [...]string{
	statusNotFound:   "Not found",
	statusExists:     "Data exists for key.",
	statusTooLarge:   "Too large.",
	statusInvalid:    "Invalid arguments",
	statusNotStored:  "Not stored.",
	statusNotNumeric: "Non-numeric server-side value for incr or decr",
	statusAuthFailed: "Auth failure.",
	statusUnknown:    "Unknown command",
	statusNoMemory:   "Out of memory",
}

// A binaryHeader is what a response repeats of its request.
type binaryHeader struct {
	opcode opcode
	opaque uint32
}

type binaryRequest struct {
	binaryCommand
	extras, key, value []byte
	cas                uint64
}

func appendHeader(out []byte, h binaryHeader, st status, extras, key, value int, cas uint64) []byte {
	out = append(out, responseMagic, byte(h.opcode), byte(key>>8), byte(key), byte(extras), 0, byte(st>>8), byte(st))
	out = binary.BigEndian.AppendUint64(out, uint64(extras+key+value)<<32|uint64(h.opaque))
	return binary.BigEndian.AppendUint64(out, cas)
}

func appendBinaryError(out []byte, h binaryHeader, st status, text string) []byte {
	return append(appendHeader(out, h, st, 0, 0, len(text), 0), text...)
}

func (s *session) respond(cas uint64, key, value string) {
	s.w.Out = append(append(appendHeader(s.w.Out, s.request, statusOK, 0, len(key), len(value), cas), key...), value...)
}

func (s *session) fail(st status) {
	s.w.Out = appendBinaryError(s.w.Out, s.request, st, statusText[st])
}

// conclude answers a command that returns no value.
func (s *session) conclude(r *binaryRequest, cas uint64, err error) {
	switch {
	case err == nil && r.quiet:
	case err == nil:
		s.respond(cas, "", "")
	case errors.Is(err, errNotFound):
		s.fail(statusNotFound)
	case errors.Is(err, errExists):
		s.fail(statusExists)
	case errors.Is(err, errNotStored):
		s.fail(statusNotStored)
	case errors.Is(err, errNotNumeric):
		s.fail(statusNotNumeric)
	case errors.Is(err, store.ErrValueTooLarge):
		s.fail(statusTooLarge)
	case errors.Is(err, store.ErrNoMemory):
		s.fail(statusNoMemory)
	default:
		s.w.Out = s.AppendFailure(s.w.Out, s.RequestTag(), err)
	}
}

func (s *session) executeBinary(in []byte) (used int) {
	if len(in) < headerSize {
		return 0
	}
	s.request = binaryHeader{opcode(in[1]), binary.BigEndian.Uint32(in[12:])}
	r := binaryRequest{binaryCommand: binaryCommands[in[1]], cas: binary.BigEndian.Uint64(in[16:])}
	key, extras, body := int(binary.BigEndian.Uint16(in[2:])), int(in[4]), int(binary.BigEndian.Uint32(in[8:]))
	value := body - key - extras
	switch {
	case in[0] != requestMagic:
		return s.hangUp(statusOK, in)
	case value < 0:
		return s.hangUp(statusUnknown, in)
	case !s.trusted() && (r.action < firstBeforeAuth || body > protocol.MaxBeforeAuth):
		return s.hangUp(statusAuthFailed, in)
	case key > maxKey || r.action != unknownAction && !r.action.fits(extras, key, value):
		return s.hangUp(statusInvalid, in)
	}
	tooLarge := value > store.MaxValue
	if used = headerSize + body; tooLarge {
		used -= value
	}
	if len(in) < used {
		s.awaited = used
		return 0
	}
	rest := in[headerSize:used]
	r.extras, r.key, r.value = rest[:extras], rest[extras:extras+key], rest[extras+key:]
	if !tooLarge {
		s.binaryAction(&r)
		return used
	}
	if r.action == storeAction {
		s.dropOutdated(&storage{mode: r.mode, key: r.key, compare: r.cas != 0})
	}
	s.fail(statusTooLarge)
	s.skipped = value
	return used
}

// hangUp closes a connection whose input cannot be parsed. It sends an error first, unless st is statusOK.
func (s *session) hangUp(st status, in []byte) (used int) {
	s.w.Hangup = true
	if st != statusOK {
		s.fail(st)
	}
	return len(in)
}

func (s *session) binaryAction(r *binaryRequest) {
	switch r.action {
	case getAction, getAndTouchAction, touchAction:
		s.binaryGet(r)
	case storeAction, extendAction:
		s.binaryStore(r)
	case incrementAction, decrementAction:
		s.binaryArithmetic(r)
	case deleteAction:
		s.conclude(r, 0, s.delete(r.key, r.cas, r.cas != 0))
	case flushAction:
		s.conclude(r, 0, s.flush(binaryExptime(r.extras)))
	case noopAction, verbosityAction:
		s.conclude(r, 0, nil)
	case quitAction:
		s.conclude(r, 0, nil)
		s.w.Hangup = true
	case versionAction:
		s.respond(0, "", version)
	case statAction:
		s.binaryStats(r)
	case listMechanismsAction, authenticateAction:
		s.sasl(r)
	default:
		s.fail(statusUnknown)
	}
}

// binaryExptime reads the last field of extras, which is the time wherever there is one.
func binaryExptime(extras []byte) int64 {
	if len(extras) == 0 {
		return 0
	}
	return int64(binary.BigEndian.Uint32(extras[len(extras)-4:]))
}

func (s *session) binaryGet(r *binaryRequest) {
	var e *store.Entry
	var err error
	if r.action == getAction {
		e = s.w.Tx.Read(r.key)
	} else if e, err = s.touch(r.key, binaryExptime(r.extras)); e == nil {
		s.conclude(r, 0, err)
		return
	}
	var key, value []byte
	if r.withKey {
		key = r.key
	}
	switch {
	case e.Exists():
		if r.action != touchAction {
			value = e.Value()
		}
		out := appendHeader(s.w.Out, s.request, statusOK, 4, len(key), len(value), e.Version())
		s.w.Out = append(binary.BigEndian.AppendUint32(out, e.Attributes().Flags), key...)
		if len(value) < protocol.MinShared {
			s.w.Out = append(s.w.Out, value...)
		} else {
			s.w.AppendValue(e)
		}
	case r.quiet:
	case r.withKey:
		s.w.Out = append(appendHeader(s.w.Out, s.request, statusNotFound, 0, len(key), 0, 0), key...)
	default:
		s.fail(statusNotFound)
	}
}

func (s *session) binaryStore(r *binaryRequest) {
	c := storage{mode: r.mode, key: r.key, value: r.value, cas: r.cas, compare: r.cas != 0, exptime: binaryExptime(r.extras)}
	if r.action == storeAction {
		c.flags = binary.BigEndian.Uint32(r.extras)
		if c.compare {
			c.mode = modeSet
		}
	}
	switch e, err := s.store(&c); {
	case err == nil:
		s.conclude(r, e.Version(), nil)
	case errors.Is(err, errNotStored) && c.mode == modeAdd:
		s.fail(statusExists)
	case errors.Is(err, errNotStored) && c.mode == modeReplace:
		s.fail(statusNotFound)
	default:
		s.conclude(r, 0, err)
	}
}

func (s *session) binaryArithmetic(r *binaryRequest) {
	exptime := binaryExptime(r.extras)
	e, result, err := s.calculate(&arithmetic{
		key: r.key, decrement: r.action == decrementAction, delta: binary.BigEndian.Uint64(r.extras), cas: r.cas,
		create: exptime != math.MaxUint32, initial: binary.BigEndian.Uint64(r.extras[8:]), exptime: exptime,
	})
	if err != nil || r.quiet {
		s.conclude(r, 0, err)
		return
	}
	s.w.Out = binary.BigEndian.AppendUint64(appendHeader(s.w.Out, s.request, statusOK, 0, 0, 8, e.Version()), result)
}

func (s *session) binaryStats(r *binaryRequest) {
	stats, known := s.stats(string(r.key))
	if !known {
		s.fail(statusNotFound)
		return
	}
	for _, stat := range stats {
		s.respond(0, stat.name, stat.value)
	}
	s.respond(0, "", "")
}

// sasl offers PLAIN (RFC 4616): an identity to act as, a user and a password, with a NUL between each.
func (s *session) sasl(r *binaryRequest) {
	_, credentials, _ := bytes.Cut(r.value, []byte{0})
	switch {
	case !s.w.Password.Required():
		s.fail(statusUnknown)
	case r.action == listMechanismsAction:
		s.respond(0, "", "PLAIN")
	case string(r.key) == "PLAIN" && s.login(credentials, "\x00"):
		s.respond(0, "", "Authenticated")
	default:
		s.fail(statusAuthFailed)
	}
}
