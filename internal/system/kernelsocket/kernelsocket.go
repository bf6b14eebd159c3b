package kernelsocket

import "context"

// DuetInterfaceIndex is that of the interface which `duet go` adds to net.Interfaces. It is far above those that the kernel counts up.
const DuetInterfaceIndex = 1<<20 - 1

type key struct{}

// Context returns a context under which a Dialer or a ListenConfig opens a kernel socket.
func Context(parent context.Context) context.Context { return context.WithValue(parent, key{}, key{}) }

// Background is [Context] for a call that cannot be cancelled.
func Background() context.Context { return Context(context.Background()) }

// Wanted reports whether ctx derives from one of those.
func Wanted(ctx context.Context) bool { return ctx.Value(key{}) != nil }
