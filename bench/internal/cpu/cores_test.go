package cpu

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/duet/duet/bench/internal/measure"
)

func TestLoadIsAShareOfTheChosenCores(t *testing.T) {
	before := Times{0: {User: 100, Idle: 50}, 1: {Idle: 7}}
	after := Times{0: {User: 102, System: 2, SoftIRQ: 2, Steal: 1, Idle: 51}, 1: {Idle: 14, Iowait: 1}}

	assert.Equal(t, measure.CoreLoad{Busy: 0.75, Softirq: 0.25, Stolen: 0.125}, Cores{0}.Load(before, after))
	assert.Zero(t, Cores{1}.Load(before, after))
	assert.InDelta(t, 0.375, Cores{0, 1}.Load(before, after).Busy, 1e-9)
	assert.Zero(t, Cores{0}.Load(after, after))
}
