package jbd2

import (
	"errors"
	"fmt"

	"github.com/duet/duet/ext4/internal/layout"
)

// A Copy is a version of a block that lies in the log.
type Copy struct {
	tag
	at       uint64
	sequence uint32
}

// scanned is a transaction as far as the log has it.
type scanned struct {
	copies  []Copy
	revoked []uint64
	// ended says that it has a commit block, and intact that all its checksums are right.
	ended, intact bool
	seconds       uint64
}

// A scanner reads the log in order. It goes round the ring at most once.
type scanner struct {
	*Journal
	at    uint64
	left  int
	block []byte
}

// Recover finds the newest committed copy of each block in a live log. It writes nothing.
func (j *Journal) Recover() (map[uint64]Copy, error) {
	if j.features&fastCommit != 0 {
		return nil, fmt.Errorf("replay of a journal with fast_commit: %w; replay it with e2fsck", errors.ErrUnsupported)
	}
	s := scanner{Journal: j, at: j.start(), left: j.Capacity(), block: make([]byte, j.disk.BlockSize())}
	copies := map[uint64]Copy{}
	var lastSeconds uint64
	for sequence := be.Uint32(j.super[sequenceAt:]); ; sequence++ {
		t, err := s.transaction(sequence)
		if err != nil {
			return nil, err
		}
		if t.ended && !t.intact {
			// A power cut can spoil only the last transaction, so a later one means
			// damage. One with an earlier time is not later: it is left from before mke2fs.
			next, err := s.transaction(sequence + 1)
			if err != nil {
				return nil, err
			}
			if next.ended && next.seconds >= lastSeconds {
				return nil, layout.Damaged("transaction %d in the journal has a wrong checksum", sequence)
			}
		}
		if !t.ended || !t.intact {
			j.sequence = sequence + 2 // past any number that a broken transaction has used
			return copies, nil
		}
		lastSeconds = t.seconds
		for _, c := range t.copies {
			copies[c.block] = c
		}
		for _, block := range t.revoked {
			delete(copies, block)
		}
	}
}

func (s *scanner) advance() { s.at, s.left = s.after(s.at), s.left-1 }

func (s *scanner) transaction(sequence uint32) (scanned, error) {
	t := scanned{intact: true}
	s.sumV1 = ^uint32(0)
	for s.left > 0 && !t.ended {
		if err := s.read(s.block, s.at); err != nil {
			return t, err
		}
		kind, found := header(s.block)
		if found != sequence {
			break
		}
		switch kind {
		case descriptorBlock:
			if s.foreign() {
				return t, nil
			}
			if err := s.descriptor(&t, sequence); err != nil {
				return t, err
			}
		case revokeBlock:
			s.revokes(&t)
		case commitBlock:
			s.commit(&t)
		default:
			return t, nil
		}
	}
	return t, nil
}

// foreign reports that a descriptor block is left from an older volume. The
// checksums of CommitAtOnce do not depend on the volume, but its first tag is
// followed by the journal's UUID. Linux may write zeroes there.
func (s *scanner) foreign() bool {
	uuid := [uuidSize]byte(s.block[headerSize+s.tagSize():])
	return s.checksumV1 && s.features&asyncCommit != 0 && uuid != [uuidSize]byte{} && uuid != [uuidSize]byte(s.super[uuidAt:])
}

func (s *scanner) descriptor(t *scanned, sequence uint32) error {
	t.intact = t.intact && s.checksumOK(s.block, len(s.block)-4)
	s.advance()
	known := len(t.copies)
	for at := headerSize; at+s.tagSize() <= s.room(len(s.block)); at += s.tagSize() {
		tag := s.tag(s.block[at:])
		t.copies = append(t.copies, Copy{tag, s.at, sequence})
		s.advance()
		if tag.flags&lastTag != 0 {
			break
		}
		if tag.flags&sameUUID == 0 {
			at += uuidSize
		}
	}
	if !s.checksumV1 {
		return nil
	}
	s.sumV1 = crc32MSB(s.sumV1, s.block)
	for _, c := range t.copies[known:] {
		if err := s.read(s.block, c.at); err != nil {
			return err
		}
		s.sumV1 = crc32MSB(s.sumV1, s.block)
	}
	return nil
}

func (s *scanner) revokes(t *scanned) {
	s.advance()
	used := be.Uint32(s.block[headerSize:])
	if !s.checksumOK(s.block, len(s.block)-4) || used > uint32(s.room(len(s.block))) {
		t.intact = false
		return
	}
	for at := revokeHeaderSize; at+s.numberSize() <= int(used); at += s.numberSize() {
		if s.features&is64Bit != 0 {
			t.revoked = append(t.revoked, be.Uint64(s.block[at:]))
		} else {
			t.revoked = append(t.revoked, uint64(be.Uint32(s.block[at:])))
		}
	}
}

func (s *scanner) commit(t *scanned) {
	s.advance()
	t.ended, t.seconds = true, be.Uint64(s.block[commitSecondsAt:])
	// A commit block of which only the first sector landed counts, as it does for Linux.
	const commitSize = commitNanosAt + 4
	if !s.checksumOK(s.block, commitChecksumAt) {
		clear(s.block[commitSize:])
		t.intact = t.intact && s.checksumOK(s.block, commitChecksumAt)
	}
	if hasSum := s.block[headerSize] != 0; s.checksumV1 && hasSum {
		t.intact = t.intact && be.Uint32(s.block[commitChecksumAt:]) == s.sumV1
	}
}

// ReadCopy fills a block from the log.
func (j *Journal) ReadCopy(p []byte, c Copy) error {
	if err := j.read(p, c.at); err != nil {
		return err
	}
	if j.checksummed() && c.checksum != j.dataChecksum(c.sequence, p) {
		return layout.Damaged("the journal's copy of block %d has the wrong checksum", c.block)
	}
	if c.flags&escaped != 0 {
		be.PutUint32(p, magic)
	}
	return nil
}
