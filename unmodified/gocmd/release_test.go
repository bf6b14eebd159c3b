package gocmd

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestEveryPatchOfTwoReleasesIsSupported(t *testing.T) {
	for version, want := range map[string]string{
		"go1.26.0": "go1.26", "go1.26.12 X:jsonv2": "go1.26", "go1.27.3-X:nodwarf5": "go1.27",
	} {
		got, err := releaseOf(version)
		assert.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, version := range []string{"go1.25.9", "go1.28.0", "go1.27rc1", "go1.2.7", "go1.260.1", "devel go1.28-abcdef"} {
		_, err := releaseOf(version)
		assert.ErrorContains(t, err, "supports go1.26.x and go1.27.x, not "+version)
	}
}
