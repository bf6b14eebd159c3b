package store

import "unsafe"

// Marks are an item's state in memcached's meta commands.
type Marks uint8

const (
	Stale   Marks = 1 << iota // invalidated, but still served; the only mark that is logged
	Claimed                   // a client has been told to refresh it
	Fetched                   // read since it was written
)

// Attributes are what a writer gives an item beside its value.
type Attributes struct {
	Expires int64  // Unix milliseconds; 0 is never
	Flags   uint32 // memcached's, opaque
	Marks   Marks
}

type header struct {
	expires  int64
	version  uint64
	valueLen uint32
	flags    uint32
	accessed uint32 // Unix seconds
	keyLen   uint16
	marks    Marks
}

const headerSize = int(unsafe.Sizeof(header{}))

// An item is a cell of the arena: a header, the key, the value and some slack.
type item []byte

func (it item) header() *header { return (*header)(unsafe.Pointer(&it[0])) }

func (it item) key() []byte { return it[headerSize : headerSize+int(it.header().keyLen)] }

func (it item) size() int {
	h := it.header()
	return headerSize + int(h.keyLen) + int(h.valueLen)
}

func (it item) value() []byte {
	end := it.size()
	return it[headerSize+int(it.header().keyLen) : end : end]
}

func (it item) attributes() Attributes {
	h := it.header()
	return Attributes{Expires: h.expires, Flags: h.flags, Marks: h.marks}
}
