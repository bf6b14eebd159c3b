package tcpip

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
)

// fixRapidSeed makes a property test repeat, unless -rapid.seed asks for other cases.
func fixRapidSeed(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
}
