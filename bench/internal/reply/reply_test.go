package reply

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const response = "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world\n"

func TestJudgeWaitsForTheLastByte(t *testing.T) {
	for n := range len(response) {
		assert.Equal(t, Partial, Judge([]byte(response[:n])), "%d bytes", n)
	}
	assert.Equal(t, Right, Judge([]byte(response)))
}

func TestJudgeRefuses(t *testing.T) {
	for name, text := range map[string]string{
		"another status": strings.Replace(response, "200", "500", 1),
		"another body":   strings.Replace(response, "world", "wOrld", 1),
		"a byte more":    response + "!",
		"two responses":  response + response,
	} {
		assert.Equal(t, Wrong, Judge([]byte(text)), name)
	}
}
