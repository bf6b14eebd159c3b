//go:build !linux

package devices

import "time"

// A Finisher runs only on Linux.
type Finisher struct{}

// FindFinisher finds none.
func FindFinisher(string, time.Duration) *Finisher { return nil }

// Wait returns at once.
func (*Finisher) Wait() error { return nil }
