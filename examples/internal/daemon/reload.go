package daemon

import (
	"os"
	"os/signal"
	"syscall"
)

// OnHangUp calls reload after each SIGHUP, one call at a time, for the rest of the process's life.
func OnHangUp(reload func()) {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	go func() {
		for range hangUps {
			reload()
		}
	}()
}
