// Package command is the main function of the programs that build rigs.
package command

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"
)

// Main parses the flags and calls run, whose context ends on a signal, so that it can clean up.
func Main(name string, run func(context.Context) error) {
	log.SetFlags(0)
	flag.Parse()
	// A closed pipe must be an error of the write that met it, as it may be a
	// dead contestant's. To ignore the signal would pass that on to children.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(name, ": ", err)
	}
}
