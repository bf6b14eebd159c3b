// Package driver is what Duet's own drivers offer beyond package nic: options for
// opening, optional abilities, and links that outlive a process. Each driver is a subpackage.
package driver
