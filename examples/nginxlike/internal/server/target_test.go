package server

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzTargetAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{"/", "/a/./b/../c//?q#f", "/%2e%2E/x", "/a%2f..%2fb/.", "/%", "/%0", "HTTP://A.example.:80?x", "/a/.../..b"} {
		f.Add(seed, "Example.COM:80")
	}
	f.Fuzz(func(t *testing.T, text, authority string) {
		var got target
		if !got.parse([]byte(text), []byte(authority)) {
			return
		}
		decoded, err := url.PathUnescape(string(got.rawPath))
		require.NoError(t, err)
		want := path.Clean("/" + decoded)
		require.Contains(t, []string{want, want + "/"}, string(got.path))
		require.NotContains(t, string(got.path), "\x00")
		require.Equal(t, strings.ToLower(string(got.host)), string(got.host))
		sent, err := url.PathUnescape(got.upstreamURL().EscapedPath())
		require.NoError(t, err)
		require.Equal(t, string(got.path), sent, "the upstream must see the path that was routed")
	})
}
