//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/duet/duet/bench/internal/image"
)

const (
	smallSize   = 1500
	filesPerDir = 300
)

// A dataSet is some files of one size. Each holds an image, whose stamps start at the file's number.
type dataSet struct {
	names []string
	size  int64
}

func smallFiles() dataSet {
	d := dataSet{make([]string, *files), smallSize}
	for i := range d.names {
		d.names[i] = fmt.Sprintf("d%04d/file-%06d.html", i/filesPerDir, i)
	}
	return d
}

func largeFile() dataSet { return dataSet{[]string{"large.bin"}, *size} }

// ensure makes the files, unless the last of them is there.
func (d dataSet) ensure(s store) error {
	if info, err := s.Stat(d.names[len(d.names)-1]); err == nil && info.Size() == d.size {
		return nil
	}
	buffer := make([]byte, image.Chunk)
	image.Noise(buffer)
	if d.size >= image.Chunk {
		f, err := s.open(d.names[0], os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
		if err != nil {
			return err
		}
		return errors.Join(image.Write(f, d.size, buffer), f.Close(), s.Sync())
	}
	for i, name := range d.names {
		if i%filesPerDir == 0 {
			if err := s.MkdirAll(path.Dir(name), 0o755); err != nil {
				return err
			}
		}
		image.Stamp(buffer[:d.size], int64(i))
		if err := s.WriteFile(name, buffer[:d.size], 0o644); err != nil {
			return err
		}
	}
	return s.Sync()
}
