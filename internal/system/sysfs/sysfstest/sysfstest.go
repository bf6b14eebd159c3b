// Package sysfstest makes synthetic machines for tests.
package sysfstest

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/sysfs"
)

// A Tree maps paths to contents. "->" starts a link, and "" is no file.
type Tree map[string]string

// New writes trees to a temporary folder. A later one overrides an earlier.
func New(t *testing.T, trees ...Tree) sysfs.Root {
	files := Tree{}
	for _, tree := range trees {
		maps.Copy(files, tree)
	}
	root := sysfs.Root(t.TempDir())
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(root.Path(name)), 0o755))
		if target, ok := strings.CutPrefix(content, "->"); ok {
			require.NoError(t, os.Symlink(target, root.Path(name)))
		} else if content != "" {
			require.NoError(t, os.WriteFile(root.Path(name), []byte(content), 0o600))
		}
	}
	return root
}
