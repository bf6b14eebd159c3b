// Package writelog keeps a copy of the writes that a device has acknowledged
// but not flushed. A driver cannot tell whether a device that reconnects or
// resets has kept its write cache, so it replays the log before it sends
// anything else.
//
// A [Log] belongs to one device, and any goroutine may call it. A driver passes
// each command through [Log.Begin] and [Log.End] with a [Ticket], or through the
// lower-level [Log.Reserve] and [Log.Settle] if it has a spare command with
// which to flush. A device without a write cache has a nil Log.
package writelog
