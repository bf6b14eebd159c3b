package server

import (
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzTargetAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{"/", "/a/./b/../c//?q#f", "/%2e%2E/x", "/a%2f..%2fb/.", "/%", "/%0", "HTTP://A.example.:80?x", "/a/.../..b", "//a%2Fb/c%2f/..", "/a/x%2Fy/../../b"} {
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
		for _, strip := range []bool{false, true} {
			h := &virtualHost{routes: []route{{path: "/a/b", stripPath: strip}, {path: "/a/", stripPath: strip}, {path: "/", stripPath: strip}}}
			r := h.routeFor(got.path)
			sent, _, _ := strings.Cut(h.upstreamURL(r, &got).RequestURI(), "?")
			if strip {
				sent = strings.TrimSuffix(r.path, "/") + sent
			}
			var again target
			require.True(t, again.parse([]byte(sent), nil), sent)
			require.Equal(t, path.Clean(string(got.path)), path.Clean(string(again.path)), "the upstream must see the path that was routed")
			plain, err := url.PathUnescape(sent)
			require.NoError(t, err)
			require.Same(t, r, h.routeFor([]byte(plain)), "also if it resolves nothing: %s", sent)
		}
	})
}
