package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"

	"github.com/duet/duet/examples/internal/daemon"
	"github.com/duet/duet/examples/nginxlike/internal/config"
)

// options is the command line.
type options struct {
	listen, root, disk, accessLog string
	config, metrics               string
	check, dotfiles               bool
}

func (o *options) declare(flags *flag.FlagSet) {
	flags.StringVar(&o.listen, "listen", ":8080", "the `address` to serve on")
	flags.StringVar(&o.root, "root", "", "the `directory` to serve; with --disk it is on the volume, and / by default")
	flags.StringVar(&o.disk, "disk", "", "serve from the ext4 volume at this `URL`, such as file:site.img or pci:0000:01:00.0")
	flags.StringVar(&o.accessLog, "access-log", "", "log requests to this `file`, or - for standard output")
	flags.BoolVar(&o.dotfiles, "dotfiles", false, "also serve names that start with a dot, such as .env")
	flags.StringVar(&o.config, "config", "", "take everything from this TOML `file`, and again on SIGHUP")
	daemon.MetricsFlag(flags, &o.metrics)
	flags.BoolVar(&o.check, "check", false, "check the configuration and exit")
}

func (o *options) validate(flags *flag.FlagSet) (err error) {
	if o.config != "" {
		flags.Visit(func(f *flag.Flag) {
			if f.Name != "config" && f.Name != "check" && f.Name != "metrics" {
				err = fmt.Errorf("--%s does not go with --config; set it in %s", f.Name, o.config)
			}
		})
		return err
	}
	if o.root == "" && o.disk == "" {
		return errors.New("there is nothing to serve; name a directory with --root, or give --disk or --config")
	}
	return daemon.CheckAddress(o.listen)
}

func (o *options) load() (*config.Config, error) {
	if o.config != "" {
		return config.Load(o.config)
	}
	c := config.Default()
	c.AccessLog = o.accessLog
	c.Hosts = []config.VirtualHost{{Listen: []string{o.listen}, Root: cmp.Or(o.root, "/"), Disk: o.disk, Files: config.DefaultFiles()}}
	c.Hosts[0].Files.Dotfiles = o.dotfiles
	return c, nil
}
