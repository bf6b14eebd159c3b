package command

import (
	"context"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABrokenPipeDoesNotEndTheRun(t *testing.T) {
	Main("test", func(ctx context.Context) error {
		r, w, err := os.Pipe()
		require.NoError(t, err)
		defer w.Close()
		require.NoError(t, r.Close())
		_, err = w.WriteString("x")
		assert.ErrorIs(t, err, syscall.EPIPE)
		assert.Never(t, func() bool { return ctx.Err() != nil }, 100*time.Millisecond, 10*time.Millisecond)
		return nil
	})
}
