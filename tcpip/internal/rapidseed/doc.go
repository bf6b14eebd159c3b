// Package rapidseed makes the property tests of package tcpip and its parts repeat
// from run to run. Only tests import it, and they call it before they start any goroutine.
package rapidseed
