package acl

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"iter"
)

var le = binary.LittleEndian

const (
	version    = 1
	headerSize = 4
)

// A tag says whom an entry is for. Entries are in the order of their tags.
type tag uint16

const (
	owner tag = 1 << iota
	namedUser
	owningGroup
	namedGroup
	mask
	others
)

// size is that of an entry: the tag, the permissions and, for a named user or group, its ID.
func (t tag) size() int {
	if t == namedUser || t == namedGroup {
		return 8
	}
	return 4
}

// A List is a valid access control list as it is stored, or empty for none.
type List string

// OwnerOnly is a list that grants nothing to anyone but the owner.
const OwnerOnly List = "\x01\x00\x00\x00" + "\x01\x00\x07\x00" + "\x04\x00\x00\x00" + "\x10\x00\x00\x00" + "\x20\x00\x00\x00"

var errMalformed = errors.New("a malformed access control list")

// Parse checks a stored list. As in Linux, one with no entries is the same as none.
func Parse(stored []byte) (List, error) {
	if len(stored) < headerSize || le.Uint32(stored) != version {
		return "", errMalformed
	}
	if len(stored) == headerSize {
		return "", nil
	}
	var seen, last tag
	for rest := stored[headerSize:]; len(rest) > 0; rest = rest[last.size():] {
		if len(rest) < 4 {
			return "", errMalformed
		}
		t := tag(le.Uint16(rest))
		known := t != 0 && t <= others && t&(t-1) == 0
		if !known || t < last || t == last && t.size() == 4 || len(rest) < t.size() || le.Uint16(rest[2:]) > 7 {
			return "", errMalformed
		}
		seen, last = seen|t, t
	}
	const required = owner | owningGroup | others
	if seen&required != required || seen&(namedUser|namedGroup) != 0 && seen&mask == 0 {
		return "", errMalformed
	}
	return List(stored), nil
}

type entry struct {
	tag  tag
	perm fs.FileMode
	id   uint32
}

// entries yields each entry with the offset of its permissions.
func (l List) entries() iter.Seq2[int, entry] {
	return func(yield func(int, entry) bool) {
		for at := headerSize; at < len(l); {
			e := entry{tag: tag(l[at]), perm: fs.FileMode(l[at+2])}
			if e.tag.size() == 8 {
				e.id = le.Uint32([]byte(l[at+4 : at+8]))
			}
			if !yield(at+2, e) {
				return
			}
			at += e.tag.size()
		}
	}
}

// modeEntries locates the permissions that a mode's three digits stand for,
// the lowest first. The group's digit is the mask if the list has one.
func (l List) modeEntries() (offsets [3]int, hasMask bool) {
	for at, e := range l.entries() {
		switch e.tag {
		case owner:
			offsets[2] = at
		case owningGroup, mask:
			offsets[1], hasMask = at, e.tag == mask
		case others:
			offsets[0] = at
		case namedUser, namedGroup:
		}
	}
	return offsets, hasMask
}

// Mode returns the permissions of a file whose list is l, which must not be empty.
func (l List) Mode() (mode fs.FileMode) {
	offsets, _ := l.modeEntries()
	for digit, at := range offsets {
		mode |= fs.FileMode(l[at]) << (3 * digit)
	}
	return mode
}

// Chmod returns the list of a file after chmod(2). It is empty if the mode says all that the list would.
func (l List) Chmod(mode fs.FileMode) List {
	offsets, hasMask := l.modeEntries()
	if !hasMask {
		return ""
	}
	changed := []byte(l)
	for digit, at := range offsets {
		changed[at] = byte(mode >> (3 * digit) & 7)
	}
	return List(changed)
}

// Inherit returns the list and the mode of a file that is created with the given
// mode in a directory whose default list is l, which must not be empty.
func (l List) Inherit(mode fs.FileMode) (List, fs.FileMode) {
	mode &^= fs.ModePerm &^ l.Mode()
	return l.Chmod(mode), mode
}

// Permits decides for a user who is not the file's owner. The file belongs to
// group gid, and want is a sum of 4 to read, 2 to write and 1 to execute.
func (l List) Permits(uid, gid uint32, inGroup func(gid uint32) bool, want fs.FileMode) bool {
	offsets, _ := l.modeEntries()
	passesMask := fs.FileMode(l[offsets[1]])&want == want
	member := false
	for _, e := range l.entries() {
		granted := e.perm&want == want
		switch {
		case e.tag == namedUser && e.id == uid:
			return granted && passesMask
		case e.tag == owningGroup && inGroup(gid), e.tag == namedGroup && inGroup(e.id):
			if granted {
				return passesMask
			}
			member = true
		case e.tag == others:
			return granted && !member
		}
	}
	return false
}
