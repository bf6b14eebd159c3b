// Package cow gives another process a snapshot of a device that a volume is writing to, by copy-on-write.
//
// A snapshot holds the writes that began before one instant, and none that began
// after it. That is what the device would hold if the program had been killed
// then, so taking one stops no write. Before a later write changes a block for
// the first time, the Tracker reads the old contents and queues them for the
// other process (tracker.go, session.go). That process keeps them in a temporary
// file, and lays them over what it reads from the live device (client.go). The
// old contents and the answers to reads share one stream, so the old contents
// always arrive before any answer that could show the new ones (wire.go).
//
// A Server listens on an abstract Unix socket whose name derives from the
// device's (server.go). Any goroutine may call a Tracker, a Server or a Client.
package cow
