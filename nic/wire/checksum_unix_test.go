//go:build unix

package wire

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestVectorsReadNothingBesideTheirData(t *testing.T) {
	size := os.Getpagesize()
	pages, err := unix.Mmap(-1, 0, 3*size, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Munmap(pages)) }()
	page := pages[size : 2*size]
	require.NoError(t, unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE))
	copy(page, noise(size))
	for length := range 400 {
		checkTwins(t, page[:length], 0, 0)
		checkTwins(t, page[size-length:], 0, 0)
	}
}
