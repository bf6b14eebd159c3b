// Package control is the protocol between netd's keeper and those who talk to it: programs,
// finishers and the operator's commands.
//
// A caller connects with [Dial], sends a [Request] and reads a [Reply]. The keeper also sends a
// Reply unasked, when the network changes or the program should switch. Each message is one JSON
// packet, with any descriptors beside it, as package unixmsg sends them.
//
// Programs of earlier releases speak this protocol too, so a JSON name or the text of an [Op]
// must never change. The package has no state, and any goroutine may call it.
package control
