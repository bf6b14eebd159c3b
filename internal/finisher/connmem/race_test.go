//go:build race

package connmem

const raceEnabled = true
