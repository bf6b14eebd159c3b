package handover

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver"
)

// A Format names a driver and the version of its state, as in "xdp1". The
// version also covers the order of descriptors and what shared memory holds.
type Format string

const digestLen = 8

// ErrState is the error for a handover that no holder made.
var ErrState = fmt.Errorf("%w: the handover is damaged; pass its state and descriptors on unchanged", unix.EINVAL)

// Pack makes a handover of state, which must be a struct of fixed size.
func Pack[State comparable](f Format, state State, descriptors []int) (driver.Handover, error) {
	body, err := binary.Append([]byte(f), binary.LittleEndian, state)
	if err != nil {
		return driver.Handover{}, err
	}
	sum, err := digest(body, descriptors)
	return driver.Handover{Descriptors: descriptors, State: append(body, sum...)}, err
}

// Unpack returns the state that Pack was given. It catches mistakes, not forgery.
func Unpack[State comparable](f Format, h driver.Handover) (state State, err error) {
	if !bytes.HasPrefix(h.State, []byte(f)) {
		return state, fmt.Errorf("%w: the handover is not in format %s; it is for another kind of link, or its holder is another version and must be restarted", unix.EINVAL, f)
	}
	end := len(f) + binary.Size(state)
	if len(h.State) != end+digestLen || len(h.Descriptors) > driver.MaxDescriptors {
		return state, ErrState
	}
	if sum, err := digest(h.State[:end], h.Descriptors); err != nil || !bytes.Equal(sum, h.State[end:]) {
		return state, ErrState
	}
	_, err = binary.Decode(h.State[len(f):end], binary.LittleEndian, &state)
	return state, err
}

// digest covers the descriptors' inodes, which are the same in every process,
// so that one queue's rings are never run with another's memory.
func digest(body []byte, descriptors []int) ([]byte, error) {
	all := slices.Clone(body)
	for _, fd := range descriptors {
		var file unix.Stat_t
		if err := unix.Fstat(fd, &file); err != nil {
			return nil, os.NewSyscallError("fstat", err)
		}
		all = binary.LittleEndian.AppendUint64(all, file.Ino)
	}
	sum := sha256.Sum256(all)
	return sum[:digestLen], nil
}

// Clone returns a handover whose slices the caller may change.
func Clone(h driver.Handover) driver.Handover {
	return driver.Handover{Descriptors: slices.Clone(h.Descriptors), State: slices.Clone(h.State)}
}

// Duplicate returns a descriptor of the caller's own, which no child inherits.
func Duplicate(fd int) (int, error) {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return own, os.NewSyscallError("duplicate a descriptor", err)
}

// DuplicateAll is Duplicate for several descriptors. On failure it leaves no copy open.
func DuplicateAll(descriptors []int) (copies []int, err error) {
	for _, fd := range descriptors {
		own, err := Duplicate(fd)
		if err != nil {
			for _, made := range copies {
				_ = unix.Close(made)
			}
			return nil, err
		}
		copies = append(copies, own)
	}
	return copies, nil
}
