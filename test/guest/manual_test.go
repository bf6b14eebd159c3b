//go:build guest && linux

package guest

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)\n *```")

// A manual is the shell blocks of a page of the docs, each with whether a test has taken it.
type manual map[string]bool

func readManual(t *testing.T, path string) manual {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	m := manual{}
	for _, match := range shellBlock.FindAllSubmatch(text, -1) {
		m[string(match[1])] = false
	}
	return m
}

// block returns the one block that contains text.
func (m manual) block(t *testing.T, text string) string {
	t.Helper()
	var found []string
	for block := range m {
		if strings.Contains(block, text) {
			found = append(found, block)
		}
	}
	require.Len(t, found, 1, "blocks with %q", text)
	m[found[0]] = true
	return found[0]
}

// command is the command line for a block that runs until it is stopped. Bash gives its place to a single command, which so gets the signals.
func (m manual) command(t *testing.T, text string) []string {
	t.Helper()
	return []string{"bash", "-c", m.block(t, text)}
}

// untaken returns the blocks that no test has asked for.
func (m manual) untaken() (blocks []string) {
	for block, taken := range m {
		if !taken {
			blocks = append(blocks, block)
		}
	}
	return blocks
}
