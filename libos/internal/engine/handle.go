package engine

import "context"

// A Handle lets a public type carry an engine, by embedding, without showing it.
type Handle struct {
	engine  *Engine
	closing context.Context
}

// NewHandle returns a handle on e, which may be nil, for a stack whose shutdown ends closing.
func NewHandle(e *Engine, closing context.Context) Handle { return Handle{e, closing} }

func (h Handle) unwrap() Handle { return h }

// Of returns what NewHandle was given, for a value that embeds a Handle.
func Of(carrier interface{ unwrap() Handle }) (e *Engine, closing context.Context) {
	h := carrier.unwrap()
	return h.engine, h.closing
}
