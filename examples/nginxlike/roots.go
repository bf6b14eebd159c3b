package main

import (
	"fmt"
	"io/fs"

	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/static"
)

type roots struct{}

func (r *roots) open(host config.Host) (fs.FS, error) { return openDirectory(host) }
func (r *roots) close() error                         { return nil }

func openDirectory(host config.Host) (fs.FS, error) {
	root, err := static.OpenRoot(host.Root)
	if err != nil {
		return nil, fmt.Errorf("%w; give %s a directory that this user can read", err, rootSetting(host))
	}
	return root, nil
}

func rootSetting(host config.Host) string {
	if host.Place == "" {
		return "--root"
	}
	return "root"
}
