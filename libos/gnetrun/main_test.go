package gnetrun_test

import (
	"testing"

	tp "github.com/duet/duet/libos/internal/testpair"
)

// TestMain keeps the developer's own settings away from the default stack.
func TestMain(m *testing.M) {
	tp.ClearEnv()
	m.Run()
}
