// Package netpoll lets a goroutine that never sleeps see to it that Go still polls the kernel's sockets.
// A [Probe] belongs to one goroutine.
package netpoll
