package engine

import (
	"context"
	"net/netip"
	"time"
)

// pair connects two engines through a port that is open only for the purpose.
func pair(dialler, acceptor *Engine) (dialled, accepted *Conn, err error) {
	ln, err := acceptor.Listen("tcp", netip.AddrPortFrom(acceptor.Addrs()[0].Addr(), 0))
	if err != nil {
		return nil, nil, err
	}
	defer ln.Close()
	deadline := time.Now().Add(patience)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	_ = ln.SetDeadline(deadline)
	if dialled, err = dialler.Dial(ctx, "tcp", ln.stacks[0].LocalAddr()); err != nil {
		return nil, nil, err
	}
	c, err := ln.Accept()
	if err != nil {
		return nil, nil, err
	}
	return dialled, c.(*Conn), nil
}
