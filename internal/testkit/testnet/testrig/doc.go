// Package testrig gives a test the networks of package testnet: it checks for
// root, ends the test on an error, and cleans up afterwards. It needs Linux.
// Call it from the test's own goroutine.
package testrig
