//go:build linux && (amd64 || arm64)

package hooked

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheTableIsBoundedAndReusesDescriptors(t *testing.T) {
	full := Table[int]{First: FirstFile}
	full.next = maxDescriptors - pageLen
	s := new(int)
	var last int
	for range pageLen {
		last, _ = full.Add(s)
	}
	_, errno := full.Add(s)
	assert.Equal(t, syscall.EMFILE, errno)
	assert.False(t, full.Remove(last, new(int)))
	assert.Same(t, s, full.Get(last))
	assert.True(t, full.Remove(last, s))
	assert.Nil(t, full.Get(last))
	again, _ := full.Add(s)
	assert.Equal(t, last, again)
	assert.Nil(t, full.Get(last+1))
	assert.Nil(t, full.Get(3))
}
