package file

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestALockThatIsAboutToEndIsOutwaited(t *testing.T) {
	path := filepath.Join(t.TempDir(), "disk")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	synctest.Test(t, func(t *testing.T) {
		dying, err := claim(path, false)
		require.NoError(t, err)
		time.AfterFunc(500*time.Millisecond, func() { release(dying) })
		heir, err := claim(path, false)
		require.NoError(t, err)
		defer release(heir)
		_, err = claim(path, false)
		require.ErrorIs(t, err, errInUse)
	})
}
