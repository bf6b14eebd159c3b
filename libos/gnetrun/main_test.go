package gnetrun_test

import (
	"testing"

	"github.com/duet/duet/internal/testkit/testenv"
	tp "github.com/duet/duet/libos/internal/testpair"
)

// TestMain keeps the developer's own settings away from the default stack.
func TestMain(m *testing.M) {
	tp.ClearEnv()
	_, remove := testenv.OwnDir()
	defer remove()
	m.Run()
}
