// Package control is the protocol of netd's Unix socket, whose messages travel as package unixmsg sends them.
package control

import "github.com/duet/duet/internal/system/unixmsg"

// Timeout bounds each wait for the other side to take or answer a message.
const Timeout = unixmsg.Timeout
