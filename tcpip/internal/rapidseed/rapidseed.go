package rapidseed

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"
)

// Fix sets the seed of package rapid, unless -rapid.seed asks for other cases.
func Fix(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
}
