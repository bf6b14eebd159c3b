// Package sleeper is the Arm and Wait of a queue that another goroutine may
// declare dead. It needs Linux.
package sleeper
