//go:build !linux

package netdconn

import "github.com/duet/duet/libos/internal/engine"

// A Conn is never made on other systems, where netd does not run.
type Conn = engine.Conn

// NewConn returns nil.
func (*Netd) NewConn(*engine.Conn, string) *Conn { return nil }
