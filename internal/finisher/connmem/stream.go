package connmem

import "time"

// A Stream is a recorded connection. Only its lengths have been checked.
type Stream struct {
	Ends
	Flags Flags
	// Start is the sequence number of the queue's first byte. The peer may have had any part of the queue.
	Start uint32
	// Len is the length of the queue, and OwnLen the part of it that is not blob references.
	Len, OwnLen int
	// Received is the peer's next sequence number, not counting its FIN.
	Received uint32
	// Stamp is at least the last timestamp that was sent.
	Stamp uint32
	// Age is about how long the connection had been closed.
	Age time.Duration

	reader         *reader // nil once the stream is loaded or discarded
	ringOffset     int64
	ringSize, head int
	refs           []recordedRef
}

type recordedRef struct {
	after  int
	offset int64
	length int
	copy   *blobCopy
}

// cost is the least memory that the writer needed for the queue, blobs aside.
func (s *Stream) cost() (bytes int64) {
	if s.OwnLen > 0 {
		bytes = int64(max(s.OwnLen, MinRing))
	}
	if len(s.refs) > 0 {
		bytes += TableSize
	}
	return bytes
}

// cut gives up the queue and asks for a reset, because a stream that is cut short must not end in a FIN.
func (s *Stream) cut() { s.Len, s.OwnLen, s.refs, s.Flags = 0, 0, nil, s.Flags|Reset }

// Load fills own, which has OwnLen bytes, and returns the blob references that lie between those.
// Streams that had the same bytes of a blob share one copy of them. Load can be called once.
func (s *Stream) Load(own []byte) ([]BlobRef, error) {
	defer s.Discard()
	first := min(len(own), s.ringSize-s.head)
	if err := s.reader.streams.read(own[:first], s.ringOffset+int64(s.head)); err != nil {
		return nil, err
	}
	if err := s.reader.streams.read(own[first:], s.ringOffset); err != nil {
		return nil, err
	}
	var refs []BlobRef
	for _, l := range s.refs {
		blob, err := l.copy.slice(s.reader.blobs, l.offset, l.length)
		if err != nil {
			return nil, err
		}
		refs = append(refs, BlobRef{l.after, blob})
	}
	return refs, nil
}

// Discard lets go of a stream that will not be loaded. It does nothing to one that has been.
func (s *Stream) Discard() {
	if s.reader != nil {
		s.reader.release()
		s.reader, s.refs = nil, nil
	}
}
