package gocmd

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The compiler's cache key covers the edits, but not the code that applies them.
func TestCompileRevisionHasBeenReconsidered(t *testing.T) {
	var texts []string
	for _, name := range []string{"compile.go", "private.go", "../stdedit/apply.go", "../stdedit/oneline.go"} {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		texts = append(texts, string(text))
	}
	assert.Equal(t, "9c871ee7585a7d2b28c1c668", digest(texts...),
		"raise compileRevision if this change can alter what the compiler writes, and then update this digest")
}
