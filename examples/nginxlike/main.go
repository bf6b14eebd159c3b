// Nginxlike is a web server and reverse proxy on Duet.
//
//	nginxlike [--listen :8080] --root DIR [--disk URL] [--access-log FILE] [--dotfiles]
//	nginxlike --config FILE [--check]
//
// Both forms take --metrics ADDRESS.
// The environment chooses the link: see package libos. SIGHUP reloads.
// docs/nginxlike.md is the manual, and sample/nginxlike.toml a configuration.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"slices"

	"github.com/duet/duet/examples/internal/daemon"
	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/server"
	"github.com/duet/duet/libos"
)

func main() { daemon.Main("nginxlike", run) }

func run(flags *flag.FlagSet) error {
	var o options
	o.declare(flags)
	if err := daemon.Parse(flags); err != nil {
		return err
	}
	if err := o.validate(flags); err != nil {
		return err
	}
	first, err := o.load()
	if err != nil {
		return err
	}
	if o.check {
		return check(first)
	}
	var roots roots
	s := server.New(server.Environment{Listen: libos.Listen, Dial: libos.DialContext, OpenRoot: roots.open})
	return daemon.Server{
		Run: func(_ string, ready func(string)) error {
			started := make(chan struct{})
			daemon.OnHangUp(func() {
				<-started
				reload(s, o.load)
			})
			opened, err := s.Apply(first)
			if err != nil {
				return errors.Join(err, roots.close())
			}
			for _, address := range opened {
				ready(address.String())
			}
			close(started)
			select {} // from here on, only a signal ends the server
		},
		LameDuck: daemon.LameDuck{Leaving: &s.Leaving, Open: s.Connections}.Closing(s.StopAccepting),
		Stop:     func(ctx context.Context) error { return errors.Join(s.Shutdown(ctx), roots.close()) },
		Metrics:  o.metrics,
	}.Serve(slices.Concat(first.Hosts[0].Listen, first.Hosts[0].ListenTLS)[0])
}

func reload(s *server.Server, load func() (*config.Config, error)) {
	next, err := load()
	if err == nil {
		opened, applyErr := s.Apply(next)
		if err = applyErr; err == nil {
			slog.Info("reloaded", "new_addresses", opened)
			return
		}
	}
	logErr := s.ReopenLog()
	if slog.Error("cannot reload, so the old configuration stays", "error", err); logErr != nil {
		slog.Error("cannot reopen the access log", "error", logErr)
	}
}

// check opens no link and no disk, since a running server may hold them.
func check(c *config.Config) error {
	for i, host := range c.Hosts {
		if host.Disk != "" {
			c.Hosts[i].Root = ""
		}
	}
	if err := server.New(server.Environment{OpenRoot: openDirectory}).Check(c); err != nil {
		return err
	}
	fmt.Println("the configuration is good")
	return nil
}
