package nictest

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

// RequireRefusal checks that open fails with one line that wraps cause and contains cure.
func RequireRefusal(t testing.TB, cause error, cure string, open func() (nic.Link, error)) {
	t.Helper()
	link, err := open()
	if !assert.True(t, link == nil, "got a link") && err == nil {
		_ = link.Close()
	}
	require.ErrorIs(t, err, cause)
	require.ErrorContains(t, err, cure)
	require.NotContains(t, err.Error(), "\n")
	t.Log(err)
}
