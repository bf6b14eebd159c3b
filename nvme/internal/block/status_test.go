package block

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestStatusNamesItself(t *testing.T) {
	assert.EqualError(t, StatusOutOfRange, "LBA out of range (NVMe status 0x080)")
	assert.EqualError(t, Status(0x7ff), "unknown error (NVMe status 0x7ff)")
}

func TestStatusMatchesErrno(t *testing.T) {
	assert.ErrorIs(t, StatusCapacityExceeded, syscall.ENOSPC)
	assert.NotErrorIs(t, StatusCapacityExceeded, syscall.EIO)
	assert.ErrorIs(t, StatusWriteProtected, syscall.EROFS)
	assert.ErrorIs(t, StatusOutOfRange, syscall.EINVAL)
	assert.ErrorIs(t, StatusUnrecoveredRead, syscall.EIO)
	assert.ErrorIs(t, StatusTimeout, os.ErrDeadlineExceeded)
	assert.NotErrorIs(t, StatusWriteFault, os.ErrDeadlineExceeded)
}
