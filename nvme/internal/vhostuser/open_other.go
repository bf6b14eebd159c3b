//go:build !linux

package vhostuser

import (
	"errors"
	"net/url"

	"github.com/duet/duet/nvme/internal/block"
)

// Open fails: the protocol needs memfd and eventfd.
func Open(string, url.Values, block.Config) (block.Driver, error) {
	return nil, errors.New("vhost-user: needs Linux; use file: or tcp:// here")
}
