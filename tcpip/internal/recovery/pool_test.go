package recovery

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

func TestASpanIsChargedItsSize(t *testing.T) {
	require.EqualValues(t, spanBytes, unsafe.Sizeof(span{}))
}
