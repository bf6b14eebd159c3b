// Package gnetrun runs a [gnet.EventHandler] on Duet's loops, with no goroutine
// between a frame and its answer. Replace gnet.Run with [Run]:
//
//	err := gnetrun.Run(handler, "tcp://:6379", gnet.WithMulticore(true))
//
// Handlers keep gnet's rules. They must not block, since the stack waits for
// them. Without gnet.WithMulticore or gnet.WithNumEventLoop no two run at once.
// OnTick has a goroutine of its own. With DUET_LINK=kernel this is gnet itself.
//
// # What differs from gnet
//
// A gnet.Engine cannot be made outside gnet, so OnBoot and OnShutdown get an
// empty one, whose methods fail. [Server] has Stop, CountConnections and
// Register in its place.
//
// A connection has no descriptor: Fd returns -1, and Dup an error. Only stream
// connections can be registered or enrolled, and they are taken over, not
// duplicated, so the caller must not close them.
//
// The options that apply are Ticker, Multicore, NumEventLoop (as a switch: the
// number of loops is the stack's), ReadBufferCap (from 64 KiB up), TCPNoDelay,
// the keep-alive settings, SocketRecvBuffer and SocketSendBuffer. The rest
// concern kernel sockets, threads or gnet's log, and are ignored. Keep-alive is
// on unless a connection turns it off.
//
// A connection that holds more than 1 GiB unread, or as much unsent, is closed
// with an error. What is unsent when it closes otherwise still goes out.
package gnetrun
