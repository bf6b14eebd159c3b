package acl

import "slices"

// In getxattr(2) and setxattr(2), a list has another version, and every entry has room for an ID.
const (
	exchangeVersion   = 2
	exchangeEntrySize = 8
	noID              = 1<<32 - 1
)

// Export returns the list as getxattr(2) gives it.
func (l List) Export() []byte {
	value := le.AppendUint32(nil, exchangeVersion)
	for _, e := range l.entries() {
		if e.tag.size() < exchangeEntrySize {
			e.id = noID
		}
		value = le.AppendUint32(le.AppendUint16(le.AppendUint16(value, uint16(e.tag)), uint16(e.perm)), e.id)
	}
	return value
}

// Import checks a list that was given to setxattr(2). An empty value is no list.
func Import(value []byte) (List, error) {
	if len(value) == 0 {
		return "", nil
	}
	if len(value)%exchangeEntrySize != headerSize || le.Uint32(value) != exchangeVersion {
		return "", errMalformed
	}
	stored := le.AppendUint32(nil, version)
	for e := range slices.Chunk(value[headerSize:], exchangeEntrySize) {
		size := tag(le.Uint16(e)).size()
		if size == exchangeEntrySize && le.Uint32(e[4:]) == noID {
			return "", errMalformed
		}
		stored = append(stored, e[:size]...)
	}
	return Parse(stored)
}
