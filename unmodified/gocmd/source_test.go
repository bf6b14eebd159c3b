package gocmd

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func module() fstest.MapFS {
	return fstest.MapFS{
		"go.mod":                    {Data: []byte("module m")},
		"libos/a.go":                {Data: []byte("package libos")},
		"libos/a_test.go":           {},
		"libos/testdata/x":          {},
		"unmodified/hooks/hooks.go": {Data: []byte("package hooks")},
	}
}

func TestUnpackedSourceIsRepaired(t *testing.T) {
	cache := t.TempDir()
	s, err := unpackSource(module(), cache)
	require.NoError(t, err)
	assert.NoFileExists(t, filepath.Join(s.Dir, "libos/a_test.go"))
	assert.NoDirExists(t, filepath.Join(s.Dir, "libos/testdata"))

	require.NoError(t, os.Truncate(filepath.Join(s.Dir, "libos/a.go"), 1))
	again, err := unpackSource(module(), cache)
	require.NoError(t, err)
	assert.Equal(t, s, again)
	content, err := os.ReadFile(filepath.Join(s.Dir, "libos/a.go"))
	require.NoError(t, err)
	assert.Equal(t, "package libos", string(content))
}

func TestOnlySourcesUnusedForLongAreRemoved(t *testing.T) {
	cache := t.TempDir()
	unpack := func(version string) string {
		m := module()
		m["go.mod"].Data = []byte(version)
		s, err := unpackSource(m, cache)
		require.NoError(t, err)
		return s.Dir
	}
	unused, used := unpack("1"), unpack("2")
	long := time.Now().Add(-2 * unusedSourceLifetime)
	require.NoError(t, os.Chtimes(unused, long, long))
	require.NoError(t, os.Chtimes(used, long, long))
	unpack("2")
	unpack("3")
	assert.NoDirExists(t, unused)
	assert.DirExists(t, used)
}

func TestACheckoutMayChangeAllButTheHooks(t *testing.T) {
	dir := t.TempDir()
	_, err := useCheckout(module(), dir)
	assert.ErrorContains(t, err, "is not a checkout of Duet")

	require.NoError(t, os.CopyFS(dir, module()))
	before, err := useCheckout(module(), dir)
	require.NoError(t, err)
	require.NoError(t, writeFile(filepath.Join(dir, "libos/new.go"), nil))
	after, err := useCheckout(module(), dir)
	require.NoError(t, err)
	assert.NotEqual(t, before.Digest, after.Digest)

	require.NoError(t, writeFile(filepath.Join(dir, "unmodified/hooks/hooks.go"), nil))
	_, err = useCheckout(module(), dir)
	assert.ErrorContains(t, err, "build duet again")
}
