//go:build !linux

package connmem

import (
	"errors"
	"fmt"
)

var errNotLinux = fmt.Errorf("sealed memory needs Linux: %w", errors.ErrUnsupported)

func defaultFileSize() int               { return 0 }
func newFile(string, int) (*file, error) { return nil, errNotLinux }
func (*file) allow(int, int) error       { return errNotLinux }
func (*file) release(int, int)           {}
func closeDescriptor(int) error          { return errNotLinux }
func measure(int) (int64, int64, error)  { return 0, 0, errNotLinux }
func openSource(int) (*source, error)    { return nil, errNotLinux }
func (*source) read([]byte, int64) error { return errNotLinux }
func (s *source) skipHole(int64) int64   { return s.size }

// Check returns an error unless a descriptor is ordinary memory of a fixed size.
func Check(int) error { return errNotLinux }
