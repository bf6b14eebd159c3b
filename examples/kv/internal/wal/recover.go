package wal

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
)

const readAhead = 1 << 20

// An inventory is what a folder holds.
type inventory struct {
	live     []fileID // in the order of replay
	obsolete []string
}

func takeInventory(folder Folder) (v inventory, _ error) {
	entries, err := folder.List()
	if err != nil {
		return v, err
	}
	var ids []fileID
	first, last := uint64(1), uint64(0)
	for _, entry := range entries {
		name, partial := strings.CutSuffix(entry.Name(), unfinished)
		switch id, ours := parseName(name); {
		case !ours:
		case partial:
			v.obsolete = append(v.obsolete, entry.Name())
		default:
			if ids, last = append(ids, id), max(last, id.generation); id.kind == snapshotFile {
				first = max(first, id.generation)
			}
		}
	}
	if snapshot := (fileID{snapshotFile, first}); slices.Contains(ids, snapshot) {
		v.live = append(v.live, snapshot)
	}
	for id := (fileID{logFile, first}); id.generation <= last; id.generation++ {
		if !slices.Contains(ids, id) {
			return v, fmt.Errorf("the folder is %w: %s is missing", ErrDamaged, id)
		}
		v.live = append(v.live, id)
	}
	for _, id := range ids {
		if id.generation < first {
			v.obsolete = append(v.obsolete, id.String())
		}
	}
	return v, nil
}

// recover replays the files, and writes nothing unless all of them are sound.
func (l *Log) recover() error {
	v, err := takeInventory(l.folder)
	if err != nil {
		return err
	}
	for i, id := range v.live {
		file, err := l.folder.Open(id.String(), 0)
		if err != nil {
			return err
		}
		w, last := &writer{File: file, id: id}, i == len(v.live)-1
		if err = w.replay(l.state, last); err != nil || !last {
			_ = w.Close()
		}
		if err != nil {
			return fmt.Errorf("%s: %w", id, err)
		}
		if last {
			l.file = w
		} else {
			l.older += w.end
		}
	}
	if l.file == nil {
		return l.startLog(1)
	}
	if l.Approve != nil {
		if err := l.Approve(!l.file.sealed); err != nil {
			return err
		}
	}
	// An older kv must find a header that it refuses, and not records that it takes for damage.
	l.rotating = l.file.version < formatVersion
	// What was read may be only in a cache, if the last process was killed.
	if err := errors.Join(l.file.Sync(), l.folder.Sync()); err != nil {
		return err
	}
	return l.removeObsolete()
}

func (l *Log) removeObsolete() error {
	v, err := takeInventory(l.folder)
	for _, name := range v.obsolete {
		err = errors.Join(err, l.folder.Remove(name))
	}
	if err != nil || len(v.obsolete) == 0 {
		return err
	}
	return l.folder.Sync()
}

// replay reads the frames. A frame is written only once those before it are
// durable, so only the last frame of the last file can be torn.
func (w *writer) replay(state State, last bool) error {
	info, err := w.Stat()
	if err != nil {
		return err
	}
	size := info.Size() &^ (blockSize - 1)
	if size == 0 {
		return fmt.Errorf("%w: it has no header", ErrDamaged)
	}
	r := bufio.NewReaderSize(io.NewSectionReader(w, 0, size), int(min(size, readAhead)))
	frame := make([]byte, blockSize)
	if _, err := io.ReadFull(r, frame); err != nil {
		return err
	}
	w.salt, w.version, err = parseFileHeader(frame, w.id)
	if err != nil {
		return err
	}
	for w.end, w.zeroed = blockSize, size; w.end < size; w.end += int64(len(frame)) {
		if _, err := io.ReadFull(r, frame[:blockSize]); err != nil {
			return err
		}
		length, sum, ok := parseFrameHeader(frame, w.salt, w.end)
		if !ok || length > uint64(size-w.end-frameHeaderSize) {
			break
		}
		padded := int(roundToBlock(frameHeaderSize + int64(length)))
		frame = slices.Grow(frame[:blockSize], padded-blockSize)[:padded]
		if _, err := io.ReadFull(r, frame[blockSize:]); err != nil {
			return err
		}
		records := frame[frameHeaderSize:][:length]
		if checksum(records) != sum {
			break
		}
		if err := state.Replay(records); err != nil {
			return fmt.Errorf("the frame at byte %d: %w", w.end, err)
		}
		w.sealed = length == 0
	}
	if !last && !w.sealed {
		return fmt.Errorf("%w at byte %d: the file should go on", ErrDamaged, w.end)
	}
	return w.checkTail()
}

// checkTail makes sure that no frame follows the first that is not whole.
func (w *writer) checkTail() error {
	r := bufio.NewReaderSize(io.NewSectionReader(w, w.end, w.reserved()), int(min(w.reserved(), readAhead)))
	block, torn := make([]byte, blockSize), false
	for at := w.end; at < w.zeroed; at += blockSize {
		if _, err := io.ReadFull(r, block); err != nil {
			return err
		}
		if _, _, ok := parseFrameHeader(block, w.salt, at); ok && at > w.end {
			return fmt.Errorf("%w at byte %d: a later frame starts at byte %d", ErrDamaged, w.end, at)
		}
		torn = torn || at == w.end && bytes.HasPrefix(block, w.salt[:])
	}
	if torn {
		slog.Warn("dropped a commit that was cut short", "file", w.id.String(), "offset", w.end)
	}
	return nil
}
