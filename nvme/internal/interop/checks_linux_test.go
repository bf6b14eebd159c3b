//go:build guest || spdk

package interop

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/nvmetest"
)

func newUUID() string {
	var u [16]byte
	_, _ = rand.Read(u[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// checkDiscovery is for a target at root whose only subsystem is nqn.
func checkDiscovery(t *testing.T, config nvme.Config, root, nqn string) {
	_, err := config.Open(root + "nqn.2026-01.test:typo")
	assert.ErrorContains(t, err, "the target offers "+nqn+";")
	_, err = config.Open(root + "?ns=99")
	assert.ErrorContains(t, err, "no namespace 99")
	dev, err := config.Open(root + "?digests=header")
	require.NoError(t, err)
	_, err = dev.Health()
	assert.NoError(t, err)
	assert.NoError(t, dev.Close())
}

// checkReplay takes an unflushed write out of the target's image, as a lost cache would.
func checkReplay(t *testing.T, config nvme.Config, url, image string, restart func()) {
	dev, err := config.Open(url)
	require.NoError(t, err)
	defer dev.Close()
	want, got := bytes.Repeat([]byte("replayed"), 8<<10), make([]byte, 64<<10)
	_, err = dev.WriteAt(want, 0)
	require.NoError(t, err)
	file, err := os.OpenFile(image, os.O_WRONLY|os.O_SYNC, 0)
	require.NoError(t, err)
	defer file.Close()
	_, err = file.Write(got)
	require.NoError(t, err)

	restart()
	require.NoError(t, dev.Sync())
	require.NoError(t, nvmetest.ReadImage(image)(got, 0))
	assert.True(t, bytes.Equal(want, got), "the write was not made again")
}
