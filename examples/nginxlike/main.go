// Nginxlike serves the files of a directory over HTTP/1.1, through Duet.
//
//	nginxlike [--listen :8080] --root DIR
//
// The environment chooses the link: see package libos. Package static says
// what is served and cached, and server.go has the limits and timeouts.
package main

import (
	"errors"
	"flag"
	"fmt"

	"github.com/duet/duet/examples/internal/daemon"
	"github.com/duet/duet/examples/nginxlike/static"
)

func main() { daemon.Main("nginxlike", run) }

func run(flags *flag.FlagSet) error {
	address := flags.String("listen", ":8080", "the `address` to serve on")
	dir := flags.String("root", "", "the `directory` to serve (required)")
	if err := daemon.Parse(flags); err != nil {
		return err
	}
	if *dir == "" {
		return errors.New("there is nothing to serve; name a directory with --root")
	}
	root, err := static.OpenRoot(*dir)
	if err != nil {
		return fmt.Errorf("%w; give --root a directory that this user can read", err)
	}
	defer root.Close()
	return daemon.FastHTTP(newServer(static.NewSite(root, cacheLimits))).Serve(*address)
}
