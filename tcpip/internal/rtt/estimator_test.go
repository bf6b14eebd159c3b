package rtt

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEstimatorFollowsRFC6298(t *testing.T) {
	var e Estimator
	assert.Equal(t, time.Second, e.Timeout())
	e.Add(400 * time.Millisecond)
	assert.Equal(t, 1200*time.Millisecond, e.Timeout())
	e.Add(800 * time.Millisecond)
	assert.Equal(t, (450+4*250)*time.Millisecond, e.Timeout())
	e.Add(time.Hour)
	assert.Equal(t, MaxTimeout, e.Timeout())
}
