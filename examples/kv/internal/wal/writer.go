package wal

import (
	"errors"
	"os"
)

// A writer appends frames to a file.
type writer struct {
	File
	id      fileID
	salt    salt
	version uint32
	end     int64 // of the frames
	zeroed  int64 // up to here the file has been written, so that frames need no new blocks
	sealed  bool  // the last frame is empty
}

// create starts a file under a name that recovery ignores.
func create(folder Folder, id fileID) (*writer, error) {
	file, err := folder.Open(id.String()+unfinished, os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	w := &writer{File: file, id: id, salt: newSalt(), version: formatVersion, end: blockSize, zeroed: blockSize}
	if _, err = w.WriteAt(fileHeader(id, w.salt), 0); err == nil {
		err = w.Sync()
	}
	if err != nil {
		w.abandon(folder)
		return nil, err
	}
	return w, nil
}

func (w *writer) abandon(folder Folder) {
	_ = w.Close()
	_ = folder.Remove(w.id.String() + unfinished) // if this fails, the next start removes it
}

// publish gives the file its name. It may be tried again.
func (w *writer) publish(folder Folder) error {
	if err := folder.Rename(w.id.String()+unfinished, w.id.String()); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return folder.Sync()
}

// commit makes a frame durable. After a failure the next takes the same place.
func (w *writer) commit(frame []byte) error {
	w.sealed = false
	padded := finishFrame(frame, w.salt, w.end)
	if _, err := w.WriteAt(padded, w.end); err != nil {
		return err
	}
	if err := w.Sync(); err != nil {
		return err
	}
	w.end += int64(len(padded))
	w.zeroed, w.sealed = max(w.zeroed, w.end), len(frame) == frameHeaderSize
	return nil
}

// seal appends an empty frame. Damage to the frame before it can then not be mistaken for a torn write.
func (w *writer) seal() error {
	if w.sealed {
		return nil
	}
	return w.commit(newFrame(nil))
}

func (w *writer) reserved() int64 { return w.zeroed - w.end }

var zeros [256 << 10]byte

// reserve writes zeros ahead of the frames, until there are that many or the disk is full.
func (w *writer) reserve(bytes int64) error {
	var failure error
	zeroed := w.zeroed
	for zeroed < w.end+bytes && failure == nil {
		var n int
		n, failure = w.WriteAt(zeros[:min(int64(len(zeros)), w.end+bytes-zeroed)], zeroed)
		zeroed += int64(n) &^ (blockSize - 1)
	}
	if zeroed > w.zeroed {
		if err := w.Sync(); err != nil {
			return err
		}
		w.zeroed = zeroed
	}
	return failure
}
