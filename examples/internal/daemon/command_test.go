package daemon

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMessagesLoseTheirControlCharacters(t *testing.T) {
	assert.Equal(t, "a b [2Jç", oneLine("a\r\nb\x1b[2Jç\n"))
}
