//go:build linux

package main

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/duet/duet/bench/internal/image"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/ext4"
	"github.com/duet/duet/nvme"
)

const (
	largeFile = "large.bin"
	// readBackStride is the distance between the chunks that are read back after a write.
	readBackStride = 15 * image.Chunk
)

// A store is a device or a file.
type store interface {
	io.ReaderAt
	io.WriterAt
	Sync() error
}

func rawJob(device *nvme.Device) (measure.Sample, error) { return sequence(device, *write) }

// fileJob writes a new file, or reads one that a volume opened earlier wrote, so that none of it is cached.
func fileJob(device *nvme.Device) (measure.Sample, error) {
	sample, err := onFile(device, *write)
	if *write || !errors.Is(err, fs.ErrNotExist) {
		return sample, err
	}
	if sample, err = onFile(device, true); err != nil {
		return sample, err
	}
	return onFile(device, false)
}

func onFile(device *nvme.Device, write bool) (_ measure.Sample, err error) {
	volume, err := ext4.Config{CacheBytes: *cache}.Open(device)
	if err != nil {
		return measure.Sample{}, err
	}
	defer func() { err = errors.Join(err, volume.Close()) }()
	flags := os.O_RDONLY
	if write {
		flags = os.O_RDWR | os.O_CREATE | os.O_EXCL
		if err := errors.Join(volume.RemoveAll(largeFile), volume.Sync()); err != nil {
			return measure.Sample{}, err
		}
	}
	file, err := volume.OpenFile(largeFile, flags, 0o644)
	if err != nil {
		return measure.Sample{}, err
	}
	sample, err := sequence(file, write)
	return sample, errors.Join(err, file.Close())
}

// sequence makes the same calls on either store.
func sequence(s store, write bool) (measure.Sample, error) {
	buffer := make([]byte, image.Chunk)
	image.Noise(buffer)
	sample, err := measure.Timed(func() error {
		if write {
			return errors.Join(image.Write(s, *size, buffer), s.Sync())
		}
		return readEvery(image.Chunk, s, buffer)
	})
	sample.Traffic.Requests, sample.Traffic.Bytes = *size/image.Chunk, *size
	if err == nil && write {
		err = readEvery(readBackStride, s, buffer)
	}
	return sample, err
}

func readEvery(stride int64, s io.ReaderAt, buffer []byte) (err error) {
	for offset := int64(0); offset < *size && err == nil; offset += stride {
		err = readStamped(s, buffer, offset)
	}
	return err
}

func readStamped(s io.ReaderAt, buffer []byte, offset int64) error {
	if n, err := s.ReadAt(buffer, offset); n < len(buffer) {
		return err
	}
	return image.CheckStamps(buffer, offset)
}
