//go:build linux

package suite

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFetchWantsTheStatusAndTheBody(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/moved" {
			w.WriteHeader(http.StatusFound)
		}
		_, _ = io.WriteString(w, "body")
	}))
	defer server.Close()
	c, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer c.Close()

	assert.NoError(t, page{"/", "body"}.fetch(c))
	assert.ErrorContains(t, page{"/", "bodY"}.fetch(c), "wrong body")
	assert.ErrorContains(t, page{"/moved", "body"}.fetch(c), "status 302")
}
