package cpu

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestProcessClockAgreesWithOurOwn(t *testing.T) {
	var before, named, after unix.Timespec
	require.NoError(t, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &before))
	require.NoError(t, unix.ClockGettime(processClock(unix.Getpid()), &named))
	require.NoError(t, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &after))
	assert.IsNonDecreasing(t, []int64{before.Nano(), named.Nano(), after.Nano()})
}

func TestGroupTimeCountsOnlyMembers(t *testing.T) {
	var own unix.Timespec
	require.NoError(t, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &own))
	group, err := GroupTime(unix.Getpgrp())
	require.NoError(t, err)
	assert.GreaterOrEqual(t, group, time.Duration(own.Nano()))

	none, err := GroupTime()
	require.NoError(t, err)
	assert.Zero(t, none)
}
