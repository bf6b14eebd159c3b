// Package ethtool reads and changes the few device settings that rtnetlink
// does not reach. It acts in the calling thread's network namespace, and only
// on Linux. Any goroutine may call it.
package ethtool
