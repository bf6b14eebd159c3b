//go:build !linux

package shm

import "errors"

// No stream is ever paired on other systems.

func mapSealed(int, int) ([]byte, error) { return nil, errors.ErrUnsupported }
func freePages([]byte)                   {}
