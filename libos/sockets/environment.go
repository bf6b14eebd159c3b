//go:build linux && (amd64 || arm64)

package sockets

import (
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	_ "github.com/duet/duet/libos" // sets defaultstack.Access
	"github.com/duet/duet/libos/internal/defaultstack"
)

// An environment is what the variables say of the process's sockets.
type environment struct {
	defaultstack.Settings
	except exceptions
	// err is the fault in a variable. It fails every socket that is not on loopback.
	err error

	stack       atomic.Pointer[defaultstack.Stack]
	localNotice atomic.Bool
}

func init() { defaultstack.Hooked = true }

// currentEnvironment reads the variables on first use, as libos does, so that a program may set them as it starts.
var currentEnvironment = sync.OnceValue(func() *environment {
	env := new(environment)
	if testStack != nil {
		return env
	}
	env.Settings, env.err = defaultstack.Access.Settings()
	if env.err != nil {
		env.KernelSockets = false
	} else {
		env.except, env.err = parseExceptions(os.Getenv("DUET_EXCEPT"))
	}
	return env
})

// open returns the default stack, and opens its link if need be.
func (env *environment) open() (defaultstack.Stack, error) {
	if stack := env.stack.Load(); stack != nil {
		return *stack, nil
	}
	if env.err != nil {
		return nil, env.err
	}
	stack, err := defaultstack.Access.Open()
	if err == nil {
		env.stack.Store(&stack)
	}
	return stack, err
}

// noteLocalLink says once that the program is not on Duet, since that is probably not what its builder meant.
func (env *environment) noteLocalLink() {
	// A sync.Once would deadlock if the logger opened a socket.
	if env.Local && !env.localNotice.Swap(true) {
		defaultstack.Access.WarnOfMistakes()
		slog.Info("duet: on the local link this program's sockets are the kernel's; set DUET_LINK to xdp:, tap:, dpdk: or shared to use Duet, or to kernel to silence this")
	}
}
