// Hello answers every HTTP request with "Hello, world\n", through Duet.
//
//	hello [--listen :8080] [--server http|fasthttp|gnet] [--metrics ADDRESS]
//
// The environment chooses the link: see package libos.
package main

import (
	"flag"
	"fmt"

	"github.com/duet/duet/examples/internal/daemon"
)

func main() { daemon.Main("hello", run) }

func run(flags *flag.FlagSet) error {
	address := flags.String("listen", ":8080", "the `address` to serve on")
	kind := flags.String("server", "http", "the `kind` of server: http, fasthttp or gnet")
	var metrics string
	daemon.MetricsFlag(flags, &metrics)
	if err := daemon.Parse(flags); err != nil {
		return err
	}
	newServer, ok := servers[*kind]
	if !ok {
		return fmt.Errorf("--server %q is unknown; use http, fasthttp or gnet", *kind)
	}
	server := newServer()
	server.Metrics = metrics
	return server.Serve(*address)
}
