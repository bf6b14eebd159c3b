package compress

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAcceptEncoding(t *testing.T) {
	for field, want := range map[string]bool{
		"gzip": true, "br , GZip ; q=0.001": true, "gzip;q=1": true, "gzip;q=0": false, "gzip; q=0.000, br": false, "*": false, "gzipped": false, "": false,
	} {
		assert.Equal(t, want, Accepted([]byte(field)), field)
	}
}

func FuzzAcceptEncoding(f *testing.F) {
	f.Add("br, gzip;q=0.5")
	f.Fuzz(func(t *testing.T, field string) {
		if Accepted([]byte(field)) {
			require.Contains(t, strings.ToLower(field), "gzip")
		}
	})
}
