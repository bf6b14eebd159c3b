package libos_test

import (
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos"
	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/nic/ring"
)

// It is not parallel, since it replaces the process's default logger.
func TestAStacksMessagesGoToItsLogger(t *testing.T) {
	own, process := new(tp.Log), new(tp.Log)
	defer func(before *slog.Logger, flags int) {
		slog.SetDefault(before)
		log.SetOutput(os.Stderr) // SetDefault does not undo its change to package log
		log.SetFlags(flags)
	}(slog.Default(), log.Flags())
	withoutLogger := tp.Open(t, libos.Config{})
	slog.SetDefault(process.Logger())

	local := tp.Open(t, libos.Config{Logger: own.Logger(), Dir: filepath.Join(os.DevNull, "duet")})
	require.NoError(t, second(local.Listen("tcp", "127.0.0.1:0")))
	link, _ := ring.Pair(tp.MTU, 1)
	tp.Open(t, libos.Config{Logger: own.Logger(), Device: link, Addr: tp.ServerHost + "/24"})
	require.NoError(t, link.Close())
	for _, text := range []string{"no control socket", "for development", "the link failed", "cannot be opened yet"} {
		require.Eventually(t, func() bool { return len(own.With(text)) == 1 }, tp.Patience, tp.Tick, text)
	}
	assert.Empty(t, process.With(""))

	require.NoError(t, second(withoutLogger.Listen("tcp", "127.0.0.1:0")))
	assert.Len(t, process.With("for development"), 1, "the default logger is that of the moment")
}
